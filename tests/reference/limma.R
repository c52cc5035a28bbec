# Makes a bulk table and limma's answers for it. Run it here, as `Rscript limma.R`.
suppressMessages(for (name in c("limma", "jsonlite")) library(name, character.only = TRUE))
set.seed(1)

n <- 14
samples <- data.frame(
  batch = rep(c("a", "b", "c"), c(6, 5, 3)), arm = c("x", "y", "y", "y", "x", "y", "x", "x", "y", "x", "x", "y", "x", "y"),
  age = round(runif(n, 20, 70)), sex = sample(c("f", "m"), n, TRUE)
)
values <- matrix(round(rlnorm(9 * n, 2)) + 1, 9)  # a feature in each row; rounding makes ties
values[sample(5 * n, 8)] <- NA
values[9, 12:14] <- NA  # a feature that one batch lacks altogether
logs <- log2(values)
design <- model.matrix(~arm, samples)

# limma has centred the covariates only since 2023.
removed <- suppressWarnings(
  removeBatchEffect(logs, samples$batch, samples$sex, samples$age - mean(samples$age), design)
)
answers <- list(
  made_with = paste0(R.version.string, ", limma ", packageVersion("limma")), samples = samples, values = t(values),
  quantiles = t(normalizeQuantiles(logs)), removed = t(removed),
  batch_alone = t(suppressWarnings(removeBatchEffect(logs, samples$batch)))
)
write_json(answers, "limma.json", digits = 14, auto_unbox = TRUE, na = "null", dataframe = "columns")
