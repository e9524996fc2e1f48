scores:
- /old/answer
- /old/answer_copy
method: vote
weight: 0.46
views: null
out: /old/ensemble
provenance:
  format: 1
  job: adqa_ensemble
  inputs:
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
