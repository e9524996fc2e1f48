model: run/model
audio:
- audio
features: []
query: null
annotations: dev.csv
out: found
top: 5
refinement:
  reach: 5.0
  alpha: 0.1
  beta: 0.1
  outside: margin
provenance:
  format: 1
  job: moments_find
  inputs:
    model: 139593cc2395c572
    annotations: 3e6083208d56c38c
  packages:
    earwitness: 0.1.0
    torch: 2.14.0
    transformers: 5.27.1
    peft: 0.22.0
    deepspeed: 0.20.4
    ray: 2.61.0
