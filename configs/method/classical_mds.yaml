_target_: torchreduce.ClassicalMDS
n_components: 2
metric: euclidean
types: null
add_constant: false
landmarks: auto
random_state: ${seed}
