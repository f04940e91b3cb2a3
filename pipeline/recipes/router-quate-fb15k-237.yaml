# KR-QuatE on FB15k-237, at the paper's size.
model:
  encoder: router
  scorer: quate
  dim: 100
  query_bias: false
  relation_dropout: 0.1
  scale: 1
  dropout: 0.35
router:
  neighbour_weight: 1
  components: 4
  iterations: 2
  neighbours: 16
train:
  batch_size: 1024
  negatives: 512
  epochs: 14
  lr: 0.015
  relation_lr_factor: 0.5
eval:
  monitor_triples: 2000
rules:
  enabled: false
