# A first look at a new graph: small vectors and few epochs. Expect a lower MRR than the defaults give.
model:
  dim: 32
train:
  epochs: 5
  lr: 0.03
