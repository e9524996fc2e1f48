# uvcom_train on a CPU, in minutes. Add --train, --dev and --audio.
encoder: whisper
encoding:
  row_seconds: 0.5
epochs: 20
batch: 16
optimizer:
  learning_rate: 1.0e-3
  warmup_share: 0.05
  clip_norm: 1.0
uvcom:
  width: 64
  heads: 2
  feed_forward: 128
  encoder_layers: 1
  decoder_layers: 2
  moments: 10
  audio_centres: 10
  dropout: 0.0
  input_dropout: 0.2
