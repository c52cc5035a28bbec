# @package _global_
# 30 codes for MNIST's training digits. Score the test digits with task=apply data=mnist data.split=test.
defaults:
  - override /method: autoencoder
  - override /data: mnist

method:
  n_components: 30
  image_shape: [28, 28]
  max_epochs: 15
  batch_size: 128
data:
  split: train
