# uvcom_train as the DCASE 2026 report has it, for pre-training and, with --init, for fine-tuning.
# Add --train, --dev, --audio and --encoding.model. The model's size and the optimizer are the job's defaults.
encoder: m2d-clap
epochs: 200
batch: 32
standardise: false
uvcom:
  snap: true
evidence:
  width: 0
