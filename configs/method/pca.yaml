_target_: torchreduce.PCA
n_components: 2
standardize: false
whiten: false
solver: auto
center: true
random_state: ${seed}
