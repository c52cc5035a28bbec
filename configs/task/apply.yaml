name: apply # needs model=FILE
extend: false # true adds the rows to a t-SNE, UMAP or PaCMAP map, and writes a model that holds them too
