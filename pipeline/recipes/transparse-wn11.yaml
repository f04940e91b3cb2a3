# TranSparse for classification on WN11, at the paper's size. The last epoch is kept, since MRR is not the aim.
model:
  encoder: plain
  scorer: transparse
  dim: 20
  scale: 1.3
transparse:
  theta_min: 0.7
  matrices: separate
  pattern: unstructured
  norm: 1
  warm_epochs: 40
train:
  corruption: bern
  own_negative: false
  loss: bce
  negatives: 8
  batch_size: 2000
  epochs: 80
  margin: 4
  lr: 0.02
  relation_lr_factor: 0.1
eval:
  every: 80
rules:
  enabled: false
