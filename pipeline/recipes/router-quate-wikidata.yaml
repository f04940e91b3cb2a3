# KR-QuatE on Wikidata, at the paper's size.
model:
  encoder: router
  scorer: quate
  dim: 100
  query_bias: false
  scale: 2
  dropout: 0.1
  relation_dropout: 0
router:
  components: 4
  iterations: 3
  neighbours: 4
  neighbour_weight: 1
train:
  epochs: 60
  batch_size: 1024
  negatives: 1024
  lr: 0.02
