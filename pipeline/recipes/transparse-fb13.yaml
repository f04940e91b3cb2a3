# TranSparse for classification on FB13, at the paper's size. The last epoch is kept, since MRR is not the aim.
model:
  encoder: plain
  scorer: transparse
  dim: 100
  scale: 5
  dropout: 0.2
transparse:
  theta_min: 0.9
  matrices: separate
  pattern: structured
  norm: 2
  warm_epochs: 0
train:
  own_negative: false
  batch_size: 2048
  corruption: shared
  loss: softmax
  popular_negatives: 1
  negatives: 256
  epochs: 8
  lr: 0.001
  relation_lr_factor: 5
eval:
  every: 8
rules:
  enabled: false
