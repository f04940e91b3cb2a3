# TranSparse for ranking on FB15k, at the paper's size.
model:
  encoder: plain
  scorer: transparse
  dim: 100
  scale: 3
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
  loss: softmax
  negatives: 16
  lr: 0.003
  relation_lr_factor: 0.3
