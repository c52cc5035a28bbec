_target_: torchreduce.SpectralEmbedding
n_components: 2
n_neighbors: 15
metric: euclidean
types: null
affinity: nearest_neighbors
random_state: ${seed}
