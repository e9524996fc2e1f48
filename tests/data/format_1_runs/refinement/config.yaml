out: /old/refinement
folds: 5
seed: 0
compute:
  device: cpu
  wait_seconds: 120.0
  stall_minutes: 60.0
predictions: /old/ret
annotations: /old/ret/annotations.jsonl
space:
  refinement.alpha:
  - 0
  - 0.1
refinement:
  reach: 5.0
  alpha: 0.1
  beta: 0.1
  outside: margin
provenance:
  format: 1
  job: sweep refinement
  inputs:
    annotations: 7633d16662986b2d
    predictions: d4bec8edb0b1c68d
  packages:
    earwitness: 0.1.0
    torch: 2.14.0
    transformers: 5.27.1
    peft: 0.22.0
    deepspeed: 0.20.4
    ray: 2.61.0
