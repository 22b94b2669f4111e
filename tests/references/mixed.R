# Rscript tests/references/mixed.R: writes mixed_data.csv and mixed_fits.csv, for test_mixed.py.
# They were made with R 4.2.2, lme4 1.1-31, nlme 3.1-162 and clubSandwich 0.5.8.
suppressMessages({
  library(lme4)
  library(nlme)
  library(clubSandwich)
})
setwd(dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))))
set.seed(12)
n <- 600
d <- data.frame(g = sample(120, n, TRUE), item = sample(letters[1:15], n, TRUE), x = round(rnorm(n), 2))
d <- transform(d, school = g %% 12, f = sample(c("a", "b"), n, TRUE), w = sample(3, n, TRUE))
d <- transform(d, treated = school %% 2, t = ave(sample(3, n, TRUE), g, FUN = cumsum))
eta <- with(d, 0.5 * x + 0.4 * treated + 0.8 * rnorm(120)[g] + 0.5 * rnorm(120)[g] * x +
  0.5 * rnorm(15)[factor(item)] + 0.6 * rnorm(12)[school + 1])
serial <- replicate(120, arima.sim(list(ar = 0.8), 60))[cbind(d$t, d$g)]
d <- transform(d, y = round(eta + rnorm(n), 3), event = rbinom(n, 1, plogis(eta)),
  count = rpois(n, exp(eta / 2 + 1)), spread = rnbinom(n, 3, mu = exp(eta / 2 + 1)),
  level = round(x + serial, 3))
write.csv(d, "mixed_data.csv", row.names = FALSE, quote = FALSE)

joined <- function(values) paste(signif(values, 7), collapse = " ")
mixed <- function(formula, family = "gaussian", weights = "") {
  d$prior <- if (weights == "") 1 else d$w
  f <- as.formula(formula)
  model <- switch(family, gaussian = lmer(f, d, weights = prior), negative_binomial = glmer.nb(f, d),
    glmer(f, d, family))
  parts <- as.data.frame(VarCorr(model))
  data.frame(formula, family, weights, cluster = "", estimates = joined(fixef(model)),
    se = joined(sqrt(diag(as.matrix(vcov(model))))), sd = joined(sort(parts$sdcor[is.na(parts$var2)])),
    other = joined(logLik(model, REML = FALSE)))
}
clustered <- function(formula, family) {
  model <- glm(as.formula(formula), family, d)
  test <- coef_test(model, "CR2", cluster = d$school)
  data.frame(formula, family, weights = "", cluster = "school", estimates = joined(coef(model)),
    se = joined(test$SE), sd = "", other = joined(test$p_Satt))
}
series <- gls(level ~ x, d, corCAR1(0.5, ~ t | g))
fits <- rbind(
  mixed("y ~ x + treated + (1 | g)"), mixed("y ~ x + treated + (x | g)"), mixed("y ~ x + (x || g)"),
  mixed("y ~ x + treated + (1 | school/g)"), mixed("y ~ x + (1 | g) + (1 | item)"),
  mixed("y ~ x + (x | g) + (1 | item) + (1 | school)"), mixed("y ~ f + (0 + f | school)"),
  mixed("y ~ x + (1 | g)", weights = "w"), mixed("y ~ x + (1 | g) + (1 | g:f)"),
  mixed("event ~ x + treated + (1 | g)", "binomial"), mixed("event ~ x + (1 | g) + (1 | item)", "binomial"),
  mixed("count ~ x + treated + (x | g)", "poisson"), mixed("spread ~ x + (1 | g)", "negative_binomial"),
  clustered("y ~ x + treated", "gaussian"), clustered("count ~ x + treated", "poisson"),
  data.frame(formula = "level ~ x + ar(t, by=g)", family = "gaussian", weights = "", cluster = "",
    estimates = joined(coef(series)), se = joined(sqrt(diag(vcov(series)))), sd = joined(series$sigma),
    other = joined(coef(series$modelStruct$corStruct, FALSE)))
)
write.csv(fits, "mixed_fits.csv", row.names = FALSE)
