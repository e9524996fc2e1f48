# adqa_gdpo on a pocket model, on a CPU. These are the job's defaults whenever the model is a pocket one.
steps: 150
sampling:
  max_tokens: 8
optimizer:
  learning_rate: 5.0e-4
  warmup_share: 0.05
reporting:
  checkpoint_every: 25
