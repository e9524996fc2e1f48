# adqa_gdpo on a pocket model, on a CPU. These are the job's defaults whenever the model is a pocket one.
steps: 300
sampling:
  max_tokens: 8
  top_p: 1.0 # At 0.9 a confident model stops trying other letters, and nearly every group is flat.
optimizer:
  learning_rate: 1.0e-3
  warmup_share: 0.05
reporting:
  checkpoint_every: 25
compute:
  device: cpu # So that a machine with a GPU needs no vLLM for it.
