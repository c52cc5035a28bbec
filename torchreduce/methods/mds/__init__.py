"""The machinery that metric, Sammon and nonmetric MDS share."""
