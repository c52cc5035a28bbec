"""The machinery of NMF."""
