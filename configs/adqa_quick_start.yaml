# What adqa_gdpo adds to adqa_pocket.yaml when it is given no questions.
steps: 100
pocket:
  stop_at: 0.4 # Synthesised sounds are easy, and a few steps later nothing is left for GDPO.
reporting:
  dev_every: 20
