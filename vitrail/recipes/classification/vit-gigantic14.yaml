# Pre-trained on JFT-3B, the paper's model has an ImageNet top1 of 90.45, and of 84.86 from 10 shots.
extends: _scaled-vit
about:
  parameters: 1882797416
network: {width: 1664, depth: 48, mlp_width: 8192}
