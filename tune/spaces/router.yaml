# Knowledge Router. K, T and the dropout cover the paper's grids.
model.encoder: router
router.components: [2, 4, 5, 10]
router.iterations: [2, 3, 4, 5, 7, 10]
router.neighbour_weight: [0.1, 0.25, 0.5, 1]
model.dropout: [0, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5]
train.lr: {low: 0.003, high: 0.03, log: true}
