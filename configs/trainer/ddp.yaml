defaults:
  - auto

strategy: ddp
devices: auto # processes on each node; by default, one for each GPU
num_nodes: 1
