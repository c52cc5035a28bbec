"""The machinery that `Autoencoder` and `ParametricMap` share."""
