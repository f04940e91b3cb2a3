# TranSparse for classification on FB13, at the paper's size. The last epoch is kept, since MRR is not the aim.
model:
  encoder: plain
  scorer: transparse
  dim: 100
transparse:
  theta_min: 0.9
  matrices: separate
  pattern: structured
  norm: 2
  warm_epochs: 10
train:
  corruption: bern
  epochs: 30
  batch_size: 1024
  margin: 1
  negatives: 4
  lr: 0.003
  relation_lr_factor: 0.3
eval:
  every: 30
