# DETR in 150 epochs of Muon with four groups of queries, where the paper takes 500 of AdamW with one.
extends: detr-r50
about:
  paper: Vitrail's own quicker recipe for DETR, which claims no published figure
  parameters: 41601568 # with the 300 queries that only training uses
  published: null
  notes: null
network: {query_groups: 4}
optimizer:
  class_path: vitrail_core.optim.Muon
  lr: 4e-4
  lr_scale: [["backbone.*", 0.025]] # the paper's rate, for weights that are already trained
  weight_decay: 1e-4
  no_decay_vectors: []
schedule: {class_path: vitrail_core.optim.Trapezoid}
trainer: {max_epochs: 150}

finetune: # as detr-r50
  network: {query_groups: 1}
  optimizer: {class_path: vitrail_core.optim.AdamW, weight_decay: 1e-4, no_decay_vectors: []}

demo:
  changes:
    optimizer: {lr: 1e-2}
    schedule: {class_path: vitrail_core.optim.Trapezoid}
    trainer: {max_epochs: 6}
