# Stands in for the ImageNet-21k weights in the hybrid's demo.
extends: _digits-vit
network:
  class_path: vitrail_core.models.Classifier
  backbone: {class_path: vitrail_core.backbones.HybridViT, blocks: [1], width: 64, depth: 2, heads: 4, mlp_width: 128}
optimizer: {lr: 1e-3}
trainer: {max_epochs: 8}
