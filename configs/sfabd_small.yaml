# sfabd_train on a CPU, in minutes. Add --train, --dev and --audio.
encoder: whisper
encoding:
  row_seconds: 0.5
span_seconds: 60
epochs: 15
batch: 4
optimizer:
  learning_rate: 3.0e-3
  warmup_share: 0.05
sfabd:
  clips: 60 # A clip a second, fine enough for short sounds.
  diagonals: [16, 8]
  width: 32
  joint_width: 32
  depth: 1
  kernel: 3
  text_from_epoch: null
  contrastive_until_epoch: null
