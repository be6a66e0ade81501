# DeiT-S in 120 epochs of Muon, the first 80 at 160 px, where the paper takes 300 of AdamW.
extends: deit-s
about:
  paper: Vitrail's own quicker recipe for DeiT-S, which claims no published figure
  published: null
  notes: null
optimizer:
  class_path: vitrail_core.optim.Muon
  lr: 4e-3
  weight_decay: 0.05
  no_decay: ["*.class.content", "*.position", "*.positions.grid"]
data:
  augmentation: {repeats: 1}
stages:
  coarse:
    schedule: {class_path: vitrail_core.optim.Trapezoid, warmup: 0.1, cooldown: 0}
    data:
      preprocessing: {size: 160}
    trainer: {max_epochs: 80}
  fine:
    schedule: {class_path: vitrail_core.optim.Trapezoid, warmup: 0, cooldown: 1}
    trainer: {max_epochs: 40}

finetune: # as deit-s
  optimizer: {no_decay: ["*.class.content", "*.position", "*.positions.grid"]}
  stages: {coarse: null, fine: null, train: {}}

demo:
  changes:
    optimizer: {lr: 1e-2}
    stages:
      coarse:
        data:
          preprocessing: {size: 8}
        trainer: {max_epochs: 6}
      fine:
        trainer: {max_epochs: 4}
