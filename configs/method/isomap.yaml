_target_: torchreduce.Isomap
n_components: 2
n_neighbors: 10
metric: euclidean
types: null
landmarks: auto
random_state: ${seed}
