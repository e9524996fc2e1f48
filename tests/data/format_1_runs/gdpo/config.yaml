model: /old/model
adapter: null
train: /old/data/questions.jsonl
dev: /old/data/questions.jsonl
audio_root: null
skip_bad: false
out: /old/gdpo
steps: 2
questions_per_step: 2
seed: 0
learners: 1
engines: 1
answer_by: scores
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
sampling:
  completions: 2
  max_tokens: 2
  temperature: 1.0
  top_k: 50
  top_p: 0.9
lora:
  rank: 1
  alpha: 32.0
  targets:
  - q_proj
optimizer:
  learning_rate: 7.0e-07
  warmup_share: 0.01
  weight_decay: 0.0
  clip_norm: 1.0
  beta2: 0.999
pocket:
  hearing_steps: 1000
  choosing_steps: 1000
  stop_at: 0.8
reporting:
  dev_every: 50
  checkpoint_every: 1
  rollout_groups: 4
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
mine: false
mining:
  size: 5
  high_quantile: 0.75
  low_quantile: 0.25
  confidence_quantile: 0.5
  letter_weights:
  - 1.0
  - 1.0
  - 1.0
  - 1.3
rewards:
  accuracy: 1.0
  format: 0.5
kl_weight: 0.0
overlap: false
check: false
provenance:
  format: 1
  job: adqa_gdpo
  inputs:
    model: 76e9c036032ffe76
    adapter: null
    train: 03b9688775ddb637
    dev: 03b9688775ddb637
  packages:
    earwitness: 0.1.0
    torch: 2.14.0
    transformers: 5.27.1
    peft: 0.22.0
    deepspeed: 0.20.4
    ray: 2.61.0
