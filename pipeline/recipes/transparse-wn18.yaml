# TranSparse for ranking on WN18, at the paper's size. The last epoch is kept, since MRR is not the aim.
# A translation cannot rank the query's own entity low under a symmetric relation, so it is not asked to.
model:
  encoder: plain
  scorer: transparse
  dim: 50
  scale: 12
transparse:
  theta_min: 0
  matrices: share
  pattern: unstructured
  norm: 2
  warm_epochs: 15
train:
  loss: softmax
  corruption: shared
  negatives: 256
  own_negative: false
  popular_negatives: 0
  epochs: 40
  lr: 0.01
  relation_lr_factor: 0.2
  batch_size: 1024
eval:
  monitor_triples: 100
  every: 40
rules:
  enabled: false
