# The router with what the papers lack, at 200 floats per entity.
model:
  encoder: router
  scorer: complex
  dim: 100
  query_bias: true
  scale: 2.5
  dropout: 0.45
train:
  epochs: 40
  negatives: 2048
