# The embedding of best-fb15k-237, with longer paths, a longer shortlist and larger samples than the defaults.
model:
  encoder: router
  scorer: complex
  dim: 100
  query_bias: true
  scale: 4
  dropout: 0.45
router:
  iterations: 2
train:
  relation_lr_factor: 0.15
  lr: 0.015
  epochs: 40
  negatives: 1024
eval:
  monitor_triples: 2000
  every: 10
rules:
  length: 3
  shortlist: 256
  peers: 128
