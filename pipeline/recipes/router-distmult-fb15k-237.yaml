# KR-DistMult on FB15k-237, at the paper's size.
model:
  encoder: router
  scorer: distmult
  dim: 100
  query_bias: false
  relation_dropout: 0.1
  scale: 5
  dropout: 0.3
router:
  neighbour_weight: 1
  components: 4
  iterations: 2
  neighbours: 16
train:
  batch_size: 1024
  negatives: 512
  lr: 0.01
  epochs: 10
eval:
  monitor_triples: 2000
rules:
  enabled: false
