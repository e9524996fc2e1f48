# adqa_gdpo with the recipe of section 3.1 of the paper, on four GPUs. Add --train, --dev and --out.
model: OpenMOSS-Team/MOSS-Audio-8B-Thinking
steps: 400
questions_per_step: 32 # 400 steps then pass once over the paper's 12,800 rows.
rewards:
  accuracy: 1.0
  format: 0.5
lora:
  rank: 16
  alpha: 32
optimizer:
  learning_rate: 7.0e-7
  warmup_share: 0.01
prompt:
  max_tokens: 2048
sampling:
  completions: 8
  max_tokens: 512
  temperature: 1.0
  top_k: 50
  top_p: 0.9
# The split is ours: two GPUs sample the next step while two update.
engines: 2
learners: 2
overlap: true
compute:
  device: cuda
  dtype: bfloat16
