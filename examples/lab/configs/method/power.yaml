_target_: power.PowerPCA
n_components: 2
steps: 30
random_state: ${seed}
