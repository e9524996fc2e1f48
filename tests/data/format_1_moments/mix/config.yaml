clips:
- audio
captions: captions.csv
backgrounds:
- audio
out: mix
recordings: 2
seed: 0
skip_bad: false
mixing:
  seconds: 3.0
  mean_gap: 0.5
  rate: 8000
  clip_db:
  - -5.0
  - 5.0
  background_db:
  - -25.0
  - -15.0
provenance:
  format: 1
  job: moments_synthesize
  inputs:
    clips: 2989d0c53722b6bb
  packages:
    earwitness: 0.1.0
    torch: 2.14.0
    transformers: 5.27.1
    peft: 0.22.0
    deepspeed: 0.20.4
    ray: 2.61.0
