# DeiT's way of training, which TNT, Swin and PVT follow.
extends: _imagenet
about:
  precision: 16-mixed
loss:
  label_smoothing: 0.1
optimizer:
  class_path: vitrail_core.optim.AdamW
  lr: 1e-3
  weight_decay: 0.05
  no_decay: ["*.class.content", "*.position", "*.positions.grid"]
schedule:
  class_path: vitrail_core.optim.EpochCosine
  epochs: 300
  warmup_epochs: 5
  start_lr: 1e-6
  end_lr: 1e-5
  lag: 1
data:
  batch_size: 1024
  micro_batch_size: 128
  augmentation: {repeats: 3, rand_augment: 9, erase: 0.25, mixup: 0.8, cutmix: 1.0}
trainer:
  max_epochs: 300

demo:
  data: digits
  expect: {top1: 0.95}
  changes:
    optimizer: {lr: 3e-3}
    schedule: {class_path: vitrail_core.optim.EpochCosine, warmup_epochs: 30}
    data:
      batch_size: 64
      eval_batch_size: 360
      preprocessing: {size: 12, crop_fraction: 1.0, interpolation: bilinear}
      # A mirrored or inverted digit is another digit or none.
      augmentation: {repeats: 1, crop_area: [0.8, 1.0], flip: 0, rand_augment: 0, erase: 0.1, mixup: 0.1, cutmix: 0}
    trainer: {max_epochs: 25, check_val_every_n_epoch: 3, log_every_n_steps: 22, precision: 32-true}
