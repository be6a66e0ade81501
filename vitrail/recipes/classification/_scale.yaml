# The default of `scale`: ViT-G's recipe on smaller models. The grid is ours, sized for ImageNet.
extends: _scaled-vit
network: {checkpointing: false}
schedule: {length: 100, warmup: 10, timescale: 10, cooldown: 20}
data: {batch_size: 1024, micro_batch_size: 128}
callbacks: {probe: null}
trainer: {strategy: auto, val_check_interval: 5000}
grid:
  models:
    ti16:
      network: {patch_size: 16, width: 192, depth: 12, heads: 3, mlp_width: 768}
    s32:
      network: {patch_size: 32, width: 384, depth: 12, heads: 6, mlp_width: 1536}
    s16:
      network: {patch_size: 16, width: 384, depth: 12, heads: 6, mlp_width: 1536}
    b16:
      network: {patch_size: 16, width: 768, depth: 12, heads: 12, mlp_width: 3072}
  fractions: [0.25, 1.0]
  steps: [5000, 20000, 80000]

demo:
  changes:
    network: {head_bias: -2, heads: 2}
    optimizer: {lr: 5e-3}
    schedule: {warmup: 10, timescale: 30, cooldown: 40}
    callbacks: {probe: null, pictures: null}
    trainer: {limit_val_batches: 0, val_check_interval: null}
    grid:
      models:
        ti16: null
        s32: null
        s16: null
        b16: null
        narrow:
          network: {width: 8, depth: 1, mlp_width: 16}
        middle:
          network: {width: 16, depth: 1, mlp_width: 32}
        wide:
          network: {width: 40, depth: 2, mlp_width: 80}
      steps: [100, 250, 600]
