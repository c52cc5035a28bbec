_target_: torchreduce.PHATE
n_components: 2
n_neighbors: 5
metric: euclidean
types: null
decay: 40.0
t: auto
random_state: ${seed}
