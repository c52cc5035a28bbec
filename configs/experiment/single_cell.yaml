# @package _global_
# From raw counts to a map and its clusters. Give data.path: an .h5ad, or an .h5 or a folder from 10x Genomics.
# Several such samples, or data.batch, are integrated by Harmony.
defaults:
  - override /method: umap
  - override /data: file

preprocess:
  normalize: 10000
  log1p: true
  top_features: 2000
  within_batches: true
  batch: auto
cluster:
  method: leiden
