model.encoder: plain
model.scorer: transparse
model.dim: 4
train.epochs: 3
transparse.theta_min: [0.0, 0.5]
