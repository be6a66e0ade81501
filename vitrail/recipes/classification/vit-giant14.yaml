extends: _scaled-vit
about:
  parameters: 1037857384
network: {width: 1408, depth: 40, mlp_width: 6144}
