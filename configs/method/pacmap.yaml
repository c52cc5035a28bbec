_target_: torchreduce.PaCMAP
n_components: 2
n_neighbors: 10
metric: euclidean
types: null
local: false
init: pca
random_state: ${seed}
