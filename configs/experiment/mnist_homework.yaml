# @package _global_
# Every method on 2,500 digits, with k-means on each map and on the raw pixels.
defaults:
  - override /task: compare
  - override /data: mnist_sample

task:
  methods: [pca, kernel_pca, ica, nmf, classical_mds, metric_mds, sammon, nonmetric_mds, tsne, umap, pacmap, spectral, diffusion_map, isomap, phate, autoencoder, parametric]
data:
  subset: 2500
