# adqa_answer as the Qwen branch of the paper's S4. Its weights take 60 GB. Add --questions.
model: Qwen/Qwen3-Omni-30B-A3B-Instruct
views: 2
answer_by: scores
out: runs/qwen
compute:
  engine_memory: 0.92
