model: pocket
adapter: null
train: /old/data/questions.jsonl
dev: null
audio_root: null
skip_bad: false
out: /old/pocket
steps: 7
questions_per_step: 32
seed: 0
learners: 1
engines: 1
answer_by: generation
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
  completions: 8
  max_tokens: 512
  temperature: 1.0
  top_k: 50
  top_p: 0.9
lora:
  rank: 16
  alpha: 32.0
  targets:
  - q_proj
  - k_proj
  - v_proj
  - o_proj
  - gate_proj
  - up_proj
  - down_proj
optimizer:
  learning_rate: 0.0001
  warmup_share: 0.01
  weight_decay: 0.0
  clip_norm: 1.0
  beta2: 0.999
pocket:
  hearing_steps: 1
  choosing_steps: 1
  stop_at: 0.8
reporting:
  dev_every: 50
  checkpoint_every: 10
  rollout_groups: 4
compute:
  device: auto
  wait_seconds: 5.0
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
learn: letters
provenance:
  format: 1
  job: adqa_sft
  inputs:
    model: pocket
    train: 03b9688775ddb637
    dev: e3b0c44298fc1c14
  packages:
    earwitness: 0.1.0
    torch: 2.14.0
    transformers: 5.27.1
    peft: 0.22.0
    deepspeed: 0.20.4
    ray: 2.61.0
