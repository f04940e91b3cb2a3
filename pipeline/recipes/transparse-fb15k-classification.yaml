# TranSparse for classification on FB15k. The training of transparse-fb15k is the most accurate here too.
model:
  encoder: plain
  scorer: transparse
  dim: 100
  scale: 25
transparse:
  theta_min: 0
  matrices: separate
  pattern: unstructured
  norm: 2
  warm_epochs: 67
train:
  corruption: shared
  loss: softmax
  own_negative: false
  negatives: 256
  lr: 0.004
  relation_lr_factor: 0.3
  batch_size: 2048
  epochs: 70
eval:
  monitor_triples: 1000
  every: 10
rules:
  enabled: false
