# TranSparse for classification on FB15k, at the paper's size. The last epoch is kept, since MRR is not the aim.
model:
  encoder: plain
  scorer: transparse
  dim: 100
transparse:
  theta_min: 0
  matrices: separate
  pattern: unstructured
  norm: 1
  warm_epochs: 40
train:
  corruption: bern
  epochs: 60
  batch_size: 4800
  margin: 1.5
  negatives: 8
  lr: 0.003
  relation_lr_factor: 0.3
eval:
  every: 60
