# KR-DistMult on Wikidata, at the paper's size.
# The graph rewards memorising. With ten components, each gets less of a neighbour.
model:
  encoder: router
  scorer: distmult
  dim: 100
  query_bias: false
  relation_dropout: 0
  scale: 5
  dropout: 0
router:
  neighbour_weight: 1
  components: 10
  iterations: 2
  neighbours: 4
train:
  batch_size: 1024
  negatives: 512
  lr: 0.02
  popular_negatives: 0.5
  epochs: 40
eval:
  monitor_triples: 500
rules:
  enabled: false
