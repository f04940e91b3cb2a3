# KR-SimplE on FB15k-237, at the paper's size.
model:
  encoder: router
  scorer: simple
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
  epochs: 8
  lr: 0.015
  relation_lr_factor: 0.3
eval:
  monitor_triples: 2000
rules:
  enabled: false
