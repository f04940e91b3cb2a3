# Knowledge Router's training as printed, for comparison. Adam moves the relations only; rows get RMSprop.
model:
  encoder: router
  dim: 100
  query_bias: false
  scale: 1
  dropout: 0
  relation_dropout: 0
  reciprocal: false
router:
  neighbour_weight: 1
train:
  loss: bce
  corruption: unif
  negatives: 50
  own_negative: false
  lr: 0.01
  lr_decay: 0
rules:
  enabled: false
