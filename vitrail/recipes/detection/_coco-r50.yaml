# A detector on ResNet-50, which starts from torchvision's original ImageNet weights.
extends: _coco
weights: timm/resnet50.tv_in1k
network:
  backbone:
    class_path: vitrail_core.backbones.ResNet
    blocks: [3, 4, 6, 3]
schedule:
  class_path: vitrail_core.optim.StepDecay

demo:
  changes:
    network:
      backbone: {block: basic, blocks: [1, 1, 1, 1], channels: [16, 32, 64, 64], frozen_norms: false, frozen_stages: 0}
      width: 64
      heads: 4
      mlp_width: 128
      queries: 10
      dropout: 0
    optimizer: {lr: 1e-3, lr_scale: []}
    schedule: {class_path: vitrail_core.optim.StepDecay, length: 100, drops: [80], warmup: 5}
