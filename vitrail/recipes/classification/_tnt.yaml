extends: _from-scratch
about:
  paper: Han et al., "Transformer in Transformer", 2021
  source: tnt_pytorch/readme.md of huawei-noah/Efficient-AI-Backbones
  notes:
    - the reference reports the best epoch of a weight average, and this recipe its last weights
    - training crops are always resized bicubically, where the reference picks bilinear for half of them
    - the repeats of an image share a device here, and mixing partners come from the device's micro-batch
    - stochastic depth drops each sample at the paper's rate, but a nearly fixed number of them in each micro-batch
network:
  class_path: vitrail_core.models.Classifier
  backbone: {class_path: vitrail_core.backbones.Tnt, drop_path: 0.1}
optimizer:
  no_decay: ["*.class.content", "*.position", "*.positions.grid", "*.word_positions"]
schedule: {lag: 0, floor_epochs: 10}
data:
  preprocessing: {crop_fraction: 0.9, mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}
trainer: {max_epochs: 310}

demo:
  expect: {top1: 0.9}
  changes:
    network:
      backbone: {patch_size: 4, width: 48, depth: 2, heads: 4, word_width: 8, word_heads: 1}
    trainer: {max_epochs: 30}
