# KR-QuatE on ICEWS05-15, at the paper's size. The paper keeps its repeated triples.
# The graph rewards memorising. With ten components, each gets less of a neighbour.
input:
  duplicates: keep
model:
  encoder: router
  scorer: quate
  dim: 100
  query_bias: false
  relation_dropout: 0.1
  dropout: 0
  scale: 1.1
router:
  neighbour_weight: 1
  components: 10
  iterations: 2
  neighbours: 16
train:
  batch_size: 2048
  negatives: 512
  filtered_negatives: true
  lr: 0.02
  relation_lr_factor: 0.5
  epochs: 30
eval:
  monitor_triples: 1000
rules:
  enabled: false
