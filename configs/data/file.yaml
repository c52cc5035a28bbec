_target_: torchreduce.data.file.File
path: null # a file; or a folder, a pattern or a list, of shards or of a study's samples
labels: null # a column, or a second file that is matched by id
label_column: null # which column of that file; by default the first after the ids
columns: [] # the file's columns to use, by name or by a pattern such as LFQ*; by default, all
drop: [] # columns to leave out of the fit and of every output
metadata: [] # columns that are not fitted, but that the report may show; all; or a second file that is matched by id
batch: null # the column or columns that give each row's batch, or file; several samples are batches by default
covariates: null # columns whose effects preprocess.batch=regression removes
design: null # columns whose effects it protects
absent_features: drop # those that some of the files lack; zero or missing fills them
categorical: [] # columns whose values are categories, though they may look like numbers
transpose: false # true if the samples are in columns
ids: auto # the column of row names; false to keep every column as a feature
header: auto # true or false
delimiter: auto # comma, semicolon, tab, space or pipe
decimal: auto # point or comma
encoding: utf-8-sig
key: null # the sheet, array, layer or rank, in a file with several
value_labels: true # false to read the codes of SPSS or Stata as numbers, and not by their labels
as_features: false # true if a square, symmetric table with a zero diagonal holds features, and not dissimilarities
on_disk: auto # true to read the rows a tile at a time, false to load them; auto leaves a large table on disk
subset: null # this many random rows, balanced by class
seed: ${seed}
