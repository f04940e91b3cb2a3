# best-wn18rr-rules with a sentence encoder. Give the synsets' names and definitions as input.entities.
model:
  encoder: plain
  scorer: rotate
  reciprocal: true
  scale: 6
  dropout: 0.2
  relation_dropout: 0
transparse:
  norm: 2
train:
  loss: softmax
  epochs: 80
  negatives: 1024
eval:
  monitor_triples: 1000
  every: 10
rules:
  length: 5
  shortlist: 256
text:
  model: all-mpnet-base-v2
  steps: 4000
