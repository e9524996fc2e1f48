# sfabd_train as the supplement's Table 1 has it for Charades-STA with I3D. Add --train, --dev and --features.
file_row_seconds: null
span_seconds: null
standardise: false
epochs: 11
batch: 48
milestones: [8]
best_by: ["R@1,IoU=0.7", "R@(5,5),IoU=0.5"]
sfabd:
  clips: 16
  diagonals: [16]
  width: 256
  joint_width: 256
  dual_space: true
  text_from_epoch: 1
  text_learning_rate: 1.0e-5
  inter_weight: 0.1
  intra_weight: 0.1
  intra_margin: 0.2
  contrastive_until_epoch: 6
  halve: 0
  sbd_slope: 1
evidence:
  width: 0
refinement:
  reach: 0
