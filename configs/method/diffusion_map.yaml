_target_: torchreduce.DiffusionMap
n_components: 2
n_neighbors: 15
metric: euclidean
types: null
alpha: 1.0
t: 1.0
random_state: ${seed}
