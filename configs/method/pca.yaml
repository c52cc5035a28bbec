_target_: torchreduce.PCA
n_components: 2
standardize: false
whiten: false
solver: auto
random_state: ${seed}
