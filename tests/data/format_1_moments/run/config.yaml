audio:
- audio
captions: null
encoder: whisper
encoding:
  model: null
  text_model: null
  row_seconds: 1.0
workers: 1
skip_bad: false
compute:
  device: cpu
  wait_seconds: 5.0
  stall_minutes: 60.0
train: train.csv
dev: dev.csv
features: []
file_row_seconds: 1.0
init: null
out: run
seed: 0
epochs: 2
batch: 2
optimizer:
  learning_rate: 0.0001
  warmup_share: 0.0
  weight_decay: 0.0001
  clip_norm: 0.1
  beta2: 0.999
milestones: null
draw_captions: true
standardise: true
span_seconds: 300.0
best_by:
- mAP
evidence:
  width: 0
  learning_rate: 0.003
  model_share: 0.2
refinement:
  reach: 5.0
  alpha: 0.1
  beta: 0.1
  outside: margin
uvcom:
  width: 4
  heads: 1
  feed_forward: 4
  encoder_layers: 1
  decoder_layers: 1
  moments: 3
  audio_centres: 2
  text_centres: 2
  dropout: 0.1
  input_dropout: 0.5
  label_loss: varifocal
  saliency_windows: all
  snap: false
provenance:
  format: 1
  job: uvcom_train
  inputs:
    train: 6855c53f218cdbd1
    dev: 3e6083208d56c38c
    init: null
    encoder: whisper (openai/whisper-tiny, sentence-transformers/all-MiniLM-L6-v2;
      1 s a row)
  packages:
    earwitness: 0.1.0
    torch: 2.14.0
    transformers: 5.27.1
    peft: 0.22.0
    deepspeed: 0.20.4
    ray: 2.61.0
