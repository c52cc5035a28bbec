defaults:
  - auto

accelerator: gpu
