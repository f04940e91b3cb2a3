model.encoder: plain
model.scorer: transparse
transparse.theta_min: [0.0, 0.25, 0.5]
