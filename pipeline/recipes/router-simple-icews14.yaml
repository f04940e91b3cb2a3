# KR-SimplE on ICEWS14, at the paper's size.
model:
  encoder: router
  scorer: simple
  dim: 100
  query_bias: false
  scale: 10
  dropout: 0.1
  relation_dropout: 0
router:
  components: 4
  iterations: 3
  neighbours: 10
  neighbour_weight: 1
train:
  epochs: 60
  batch_size: 1024
  negatives: 1024
  lr: 0.02
