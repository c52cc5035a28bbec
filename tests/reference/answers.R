# Makes the tables in this folder and R's answers for them. Run it here, as `Rscript answers.R`.
suppressMessages(for (name in c("MASS", "cluster", "vegan", "kernlab", "fastICA", "Rtsne", "jsonlite"))
  library(name, character.only = TRUE))
set.seed(1)

keep <- function(table, name) {
  write.csv(table, paste0(name, ".csv"), row.names = FALSE)
  read.csv(paste0(name, ".csv"), stringsAsFactors = TRUE)
}
n <- 18
moisture <- runif(n)
sites <- keep(data.frame(moisture = round(moisture, 3), use = c("grazed", "mown", "wild")), "sites")
counts <- keep(matrix(rpois(n * 10, 8 * exp(-6 * outer(moisture, 0:9 / 9, "-")^2)), n), "counts")
measures <- keep(round(matrix(rnorm(n * 5), n) %*% matrix(rnorm(25), 5) %*% diag(2^(0:4)) + 50, 2), "measures")
with_gaps <- function(values) replace(values, sample(n, 2), NA)
plants <- keep(data.frame(
  height = with_gaps(round(rlnorm(n, 3))),
  colour = with_gaps(sample(c("red", "blue", "white"), n, TRUE)),
  soil = with_gaps(sample(c("dry", "damp", "wet"), n, TRUE)),
  hardy = rbinom(n, 1, 0.4)
), "plants")
plants$soil <- ordered(plants$soil, c("dry", "damp", "wet"))
signals <- keep(round(cbind(runif(200), rexp(200), sin(1:200)) %*% matrix(rnorm(9), 3), 2), "signals")

bray <- vegdist(counts)
classical <- cmdscale(bray, eig = TRUE)
pca <- prcomp(measures, scale. = TRUE)
fitted <- envfit(classical$points, sites, permutations = 0)
groups <- adonis2(bray ~ use, sites, permutations = 99999)
best_stress <- function(weak) min(replicate(100, monoMDS(bray, weakties = weak, maxit = 5000)$stress))
sources <- fastICA(signals, 3, maxit = 2000, tol = 1e-10)$S

answers <- list(
  made_with = paste0(R.version.string, ", vegan ", packageVersion("vegan")),
  pca = list(deviations = pca$sdev, scores = unname(pca$x)),
  kernel_pca = n * unname(eig(kpca(as.matrix(measures), kpar = list(sigma = 1 / (2 * 40^2)), features = 3))),
  mixing = unname(cov(signals, sources) * 199 / 200),
  dissimilarities = lapply(list(
    euclidean = dist(counts), manhattan = dist(counts, "manhattan"), braycurtis = bray,
    euclidean_sd = dist(scale(counts)), jaccard = dist(counts, "binary"),
    czekanowski = vegdist(counts, binary = TRUE), hellinger = vegdist(counts, "hellinger"),
    chisquare = vegdist(counts, "chisq"), aitchison = vegdist(counts, "aitchison", pseudocount = 1)
  ), function(d) as.vector(d)[1:(n - 1)]),
  gower = as.vector(daisy(plants, "gower", type = list(asymm = "hardy"))),
  classical = list(
    points = unname(classical$points), eigenvalues = classical$eig, fit = classical$GOF,
    constant = cmdscale(bray, add = TRUE)$ac
  ),
  sammon = sammon(bray, niter = 10000, tol = 1e-14, trace = FALSE)$stress,
  nonmetric = list(primary = best_stress(TRUE), secondary = best_stress(FALSE)),
  tsne = replicate(5, tail(Rtsne(as.matrix(signals), theta = 0, pca = FALSE, normalize = FALSE)$itercosts, 1)),
  tree_length = sum(spantree(bray)$dist),
  feature_scores = unname(wascores(classical$points, counts)),
  variables = list(arrow = as.vector(fitted$vectors$arrows), r2 = unname(c(fitted$vectors$r, fitted$factors$r))),
  permanova = c(groups$F[1], groups$R2[1], groups$`Pr(>F)`[1]),
  disparity = procrustes(classical$points, pca$x[, 1:2], symmetric = TRUE)$ss
)
write_json(answers, "answers.json", digits = 12, auto_unbox = TRUE)
