# TranSparse for ranking on WN18, at the paper's size.
model:
  encoder: plain
  scorer: transparse
  dim: 50
transparse:
  theta_min: 0
  matrices: share
  pattern: unstructured
  norm: 1
  warm_epochs: 80
train:
  corruption: bern
  epochs: 120
  batch_size: 1400
  margin: 3.5
  negatives: 8
  lr: 0.01
  relation_lr_factor: 0.1
