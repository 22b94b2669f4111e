# Fits every data set of the inference grid in the folder given.
#
# Line i of tasks.txt has a family and a formula, and the float64 file i.in has the columns below.
# The answer, i.out, holds the p-values of s(null), d and s(x3), and then the lower and upper
# limits of the confidence interval and of the Gaussian prediction interval. A failed fit has none.
suppressMessages(library(mgcv))
folder <- commandArgs(TRUE)[1]
tasks <- read.delim(file.path(folder, "tasks.txt"), header = FALSE, col.names = c("family", "formula"))
columns <- c("x1", "x2", "x3", "null", "d", "w", "time", "y")

answer <- function(data, family, formula) {
  family <- switch(family,
    gaussian = gaussian(), binomial = binomial(), poisson = poisson(),
    negative_binomial = nb(), gamma = Gamma("log")
  )
  model <- gam(as.formula(formula), family, data, weights = w, method = "REML")
  tests <- summary(model)
  eta <- model$linear.predictors
  x <- model.matrix(model)
  variance <- rowSums((x %*% model$Vp) * x)
  quantile <- if (model$scale.estimated) qt(0.975, model$df.residual) else qnorm(0.975)
  band <- quantile * sqrt(variance)
  wide <- quantile * sqrt(variance + model$sig2)
  p <- c(tests$s.table["s(null)", 4], tests$p.table["d", 4], tests$s.table["s(x3)", 4])
  as.numeric(c(p, eta - band, eta + band, eta - wide, eta + wide))
}

for (i in seq_len(nrow(tasks))) {
  path <- file.path(folder, paste0(i - 1, c(".in", ".out")))
  values <- readBin(path[1], "double", file.size(path[1]) / 8)
  data <- as.data.frame(matrix(values, ncol = length(columns), dimnames = list(NULL, columns)))
  result <- try(suppressWarnings(answer(data, tasks$family[i], tasks$formula[i])))
  if (!inherits(result, "try-error")) writeBin(result, path[2])
}
