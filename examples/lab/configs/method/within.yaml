_target_: within.WithinBatchPCA
n_components: 2
steps: 30
random_state: ${seed}
