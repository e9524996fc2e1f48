# sfabd_train as the supplement's Table 1 has it for QVHighlights. Add --train, --dev and --features.
file_row_seconds: null
span_seconds: null
standardise: false
epochs: 6
batch: 24
milestones: []
best_by: [mAP]
sfabd:
  clips: 64
  diagonals: [16, 8, 8]
  width: 512
  joint_width: 512
  dual_space: false
  text_from_epoch: 1
  text_learning_rate: 1.0e-5
  inter_weight: 0.5
  intra_weight: 0.5
  intra_margin: 0
  contrastive_until_epoch: null
  halve: 0
  sbd_slope: 1
evidence:
  width: 0
refinement:
  reach: 0
