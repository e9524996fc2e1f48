# sfabd_train as the supplement's Table 1 has it for ActivityNet with I3D. Add --train, --dev and --features.
file_row_seconds: null
span_seconds: null
standardise: false
epochs: 8
batch: 16
milestones: [8]
best_by: ["R@1,IoU=0.7", "R@(5,5),IoU=0.5"]
sfabd:
  clips: 64
  diagonals: [16, 8, 8]
  width: 256
  joint_width: 256
  dual_space: true
  text_from_epoch: 5
  text_learning_rate: 5.0e-5
  inter_weight: 0.05
  intra_weight: 0.01
  intra_margin: 0.2
  contrastive_until_epoch: 6
  halve: 0
  sbd_slope: 0.5
evidence:
  width: 0
refinement:
  reach: 0
