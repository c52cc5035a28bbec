"""An ordination with species, variables and a test of groups.

python ordination.py dune.csv dune_env.csv Management
"""

import sys

import torchreduce as tr

species_file, sites_file, grouping = sys.argv[1:]
cover = tr.read(species_file, metadata=sites_file)
sites = cover.metadata

nmds = tr.NonmetricMDS(metric="braycurtis")
z = nmds.fit_transform(cover)
species, variables = tr.analysis.feature_scores(cover, z), tr.analysis.fit_variables(z, sites)
test = tr.analysis.permanova(cover, sites[grouping], metric="braycurtis")

title = f"{grouping}: PERMANOVA R² = {test.r2:.2f}, p = {test.p:.3f}"
drawn = {"features": species, "variables": variables[variables.p < 0.05], "ellipses": 0.68}
tr.plot.embedding(z, sites[grouping], model=nmds, title=title, **drawn).savefig("ordination.png", dpi=150)
print(variables.round(3), title, sep="\n")
