_target_: spectra.Spectra
samples: 300
seed: ${seed}
