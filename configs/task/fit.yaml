name: fit
