model: /old/model
adapter: null
questions: /old/data/questions.jsonl
audio_root: null
answer_by: scores
max_tokens: 512
seed: 0
engines: 1
prompt:
  template: 'You are an expert in audio understanding.

    IMPORTANT:

    - You MUST listen to the audio carefully before answering.

    - You MUST rely on the audio content to answer the question.

    - Do NOT answer based only on the text of the question or choices.

    - Answer with ONLY one letter: {letters}.

    Question: {question}

    Choices:

    {choices}

    Answer:'
  thinking: true
  time_markers: true
  max_tokens: 8192
  crop_seconds: null
compute:
  device: cpu
  wait_seconds: 120.0
  stall_minutes: 60.0
  dtype: auto
  engine: auto
  tensor_parallel: 1
  engine_memory: null
  compile: null
  engine_python: null
  gradient_checkpointing: null
  micro_batch_tokens: 4096
  max_gap: null
out: /old/mine
skip_bad: false
mining:
  size: null
  high_quantile: 0.75
  low_quantile: 0.25
  confidence_quantile: 0.5
  letter_weights:
  - 1.0
  - 1.0
  - 1.0
  - 1.3
provenance:
  format: 1
  job: adqa_mine
  inputs:
    model: 76e9c036032ffe76
    adapter: null
    questions: 03b9688775ddb637
  packages:
    earwitness: 0.1.0
    torch: 2.14.0
    transformers: 5.27.1
    peft: 0.22.0
    deepspeed: 0.20.4
    ray: 2.61.0
