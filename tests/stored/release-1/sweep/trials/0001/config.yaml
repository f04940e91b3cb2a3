seed: 1
input:
  format: null
  delimiter: null
  quoting: null
  header: null
  columns: null
  skip_rows: 0
  encoding: utf-8
  trim: true
  bad_rows: refuse
  literals: drop
  duplicates: merge
  marks: true
  entities: null
  entity_columns: null
  type_separator: '::'
split:
  valid: 0.25
  test: 0.1
  relations: null
  by: triple
  symmetric: null
prepare:
  seed: 1
  fanout: 64
  partitions: 1
model:
  encoder: plain
  scorer: transparse
  dim: 4
  reciprocal: false
  scale: 1.0
  query_bias: false
  dropout: 0.0
  relation_dropout: 0.0
router:
  components: 2
  iterations: 3
  neighbours: 16
  neighbour_weight: 0.1
  sharpness: 1.0
  resample: false
  sampler: null
transparse:
  theta_min: 0.0
  matrices: separate
  pattern: unstructured
  norm: 1
  warm_epochs: 1
  penalty: 0.1
train:
  epochs: 3
  batch_size: 64
  loss: margin
  corruption: bern
  negatives: 4
  own_negative: true
  popular_negatives: 0.0
  typed_negatives: 0.0
  filtered_negatives: false
  question_weight: 1.0
  margin: 1.0
  optimiser: adaptive
  lr: 0.01
  relation_lr_factor: 1.0
  lr_decay: 0.5
  checkpoint_minutes: 5.0
  init_from: null
eval:
  max_triples: 100000
  monitor_triples: 5000
  every: 1
  relations: null
  side: both
  candidate_type: null
tune:
  trials: 2
  minutes: null
  grace: 0.08
  at_once: 1
  trials_per_gpu: 1
cluster:
  engine: auto
  workers: 1
  gpu: false
  address: null
  threads: null
  kernels: fused
  precision: null
  memory_gb: null
  autoscale: false
  wait_minutes: 10.0
  restarts: 3
