# TranSparse, over both of the paper's grids. Trials with the same margin and rate share their TransE pre-training.
model.encoder: plain
model.scorer: transparse
transparse.theta_min: [0, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9]
transparse.matrices: [share, separate]
transparse.pattern: [structured, unstructured]
train.margin: [1, 1.5, 2, 3.5, 4, 10]
train.lr: [0.001, 0.003, 0.01, 0.03, 0.1]
