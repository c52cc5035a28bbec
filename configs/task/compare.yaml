name: compare
# All take n_components, metric and types from `method`.
methods: [pca, kernel_pca, classical_mds, metric_mds, nonmetric_mds, tsne, umap]
settings: {} # for one method alone, as in +task.settings.sammon.n_init=50
