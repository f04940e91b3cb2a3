# TranSparse's training as printed for WN11, for comparison: SGD with one rate for everything. L1 is not squared.
model:
  encoder: plain
  scorer: transparse
  dim: 20
transparse:
  theta_min: 0.7
  norm: 1
  warm_epochs: 100
train:
  corruption: bern
  epochs: 300
  batch_size: 1000
  margin: 4
  negatives: 1
  own_negative: false
  optimiser: sgd
  lr: 0.001
  relation_lr_factor: 1
  lr_decay: 0
eval:
  every: 300
rules:
  enabled: false
