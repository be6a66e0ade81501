# LSTR in 175,000 steps of Muon, where the paper takes 500,000 of Adam.
extends: lstr
about:
  paper: Vitrail's own quicker recipe for LSTR, which claims no published figure
  published: null
  notes: null
optimizer:
  class_path: vitrail_core.optim.Muon
  lr: 4e-4
schedule: {class_path: vitrail_core.optim.Trapezoid}
trainer: {max_steps: 175000}

finetune: # as lstr
  optimizer: {class_path: vitrail_core.optim.AdamW, lr: 1e-4}

demo:
  changes:
    optimizer: {lr: 3e-3}
    schedule: {class_path: vitrail_core.optim.Trapezoid}
    trainer: {max_steps: 700}
