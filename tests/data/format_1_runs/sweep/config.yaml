scores:
- /old/answer
- /old/answer_copy
method: fuse
weight: 0.46
views: null
out: /old/sweep
folds: 2
seed: 0
compute:
  device: cpu
  wait_seconds: 120.0
  stall_minutes: 60.0
questions: /old/data/questions.jsonl
space:
  views:
  - 1
  - 2
provenance:
  format: 1
  job: sweep ensemble
  inputs:
    questions: 081a5c79c95d8aec
    scores:
    - 874d5ab9a9126f8b
    - 2c3bcf7962740d11
  packages:
    earwitness: 0.1.0
    torch: 2.14.0
    transformers: 5.27.1
    peft: 0.22.0
    deepspeed: 0.20.4
    ray: 2.61.0
