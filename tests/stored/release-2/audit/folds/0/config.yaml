seed: 1
input:
  format: null
  delimiter: null
  quoting: null
  header: null
  columns: null
  relation: null
  typed_ids: false
  truth: 'true'
  weight: null
  time: null
  time_format: null
  skip_rows: 0
  encoding: utf-8
  trim: false
  unwrap: false
  bad_rows: refuse
  literals: drop
  duplicates: merge
  marks: true
  entities: null
  entity_columns: null
  type_separator: ''
split:
  valid: 0.05
  test: 0.05
  relations: null
  by: triple
  symmetric: null
prepare:
  seed: 1
  fanout: 64
  partitions: 1
model:
  encoder: router
  scorer: distmult
  dim: 4
  reciprocal: true
  scale: 5.0
  query_bias: true
  dropout: 0.3
  relation_dropout: 0.1
router:
  components: 2
  iterations: 3
  neighbours: 16
  neighbour_weight: 0.1
  sharpness: 1.0
  resample: false
  exclude_batch_edges: false
  sampler: null
transparse:
  theta_min: 0.7
  matrices: separate
  pattern: unstructured
  norm: 1
  warm_epochs: 0
  penalty: 0.1
train:
  epochs: 3
  batch_size: 64
  loss: softmax
  corruption: shared
  negatives: 512
  own_negative: true
  popular_negatives: 0.75
  typed_negatives: 0.0
  filtered_negatives: false
  question_weight: 1.0
  margin: 1.0
  optimiser: adaptive
  lr: 0.01
  relation_lr_factor: 1.0
  lr_decay: 0.5
  patience: null
  tensorboard: false
  checkpoint_minutes: 5.0
  init_from: null
rules:
  enabled: true
  length: 2
  shortlist: 128
  budget: 32768
  peers: 32
  direct_links: true
eval:
  max_triples: 3000
  monitor_triples: 3000
  every: 1
  relations: null
  side: both
  candidate_type: null
tune:
  trials: 32
  minutes: null
  grace: 0.08
  at_once: null
  trials_per_gpu: 1
cluster:
  engine: local
  workers: 1
  gpu: false
  address: null
  threads: 2
  kernels: fused
  precision: null
  memory_gb: null
  autoscale: false
  wait_minutes: 10.0
  restarts: 3
