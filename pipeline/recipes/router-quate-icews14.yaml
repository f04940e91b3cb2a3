# KR-QuatE on ICEWS14, at the paper's size.
# The graph rewards memorising. With ten components, each gets less of a neighbour.
model:
  encoder: router
  scorer: quate
  dim: 100
  query_bias: false
  relation_dropout: 0.25
  scale: 0.7
  dropout: 0.15
router:
  neighbour_weight: 1
  components: 10
  iterations: 2
  neighbours: 10
train:
  batch_size: 1024
  negatives: 512
  filtered_negatives: true
  lr: 0.04
  epochs: 120
  relation_lr_factor: 0.5
eval:
  monitor_triples: 1000
rules:
  enabled: false
