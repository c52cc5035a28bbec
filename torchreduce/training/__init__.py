"""The command line: Hydra in front, Lightning underneath."""
