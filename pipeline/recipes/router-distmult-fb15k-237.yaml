# KR-DistMult on FB15k-237, at the paper's size.
model:
  encoder: router
  scorer: distmult
  dim: 100
  query_bias: false
  scale: 5
  dropout: 0.3
  relation_dropout: 0.1
router:
  components: 4
  iterations: 3
  neighbours: 16
  neighbour_weight: 1
train:
  epochs: 30
  batch_size: 1024
  negatives: 512
  lr: 0.01
