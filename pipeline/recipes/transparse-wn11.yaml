# TranSparse for classification on WN11, at the paper's size. The last epoch is kept, since MRR is not the aim.
model:
  encoder: plain
  scorer: transparse
  dim: 20
transparse:
  theta_min: 0.7
  matrices: separate
  pattern: unstructured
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
  lr: 0.025
  relation_lr_factor: 0.01
eval:
  every: 300
