# Rscript tests/references/make.R: writes the CSV files beside it, which test_references.py reads.
# They were made with R 4.2.2, MASS 7.3-58.2 and mgcv 1.8-41.
suppressMessages({
  library(MASS)
  library(mgcv)
})
setwd(dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))))

write_table <- function(table, name) {
  table[] <- lapply(table, function(column) if (is.double(column)) signif(column, 9) else column)
  write.csv(table, paste0(name, ".csv"), row.names = FALSE, quote = FALSE, na = "")
}
stack_cases <- function(models, describe) {
  do.call(rbind, lapply(names(models), function(case) cbind(case, describe(models[[case]]))))
}
# Inputs are rounded before any fit, so that the files hold exactly what R saw.
uniform <- function(n, ...) round(runif(n, ...), 3)

# Michael, Schucany and Haas's transformation of a chi-squared draw.
inverse_gaussian_draws <- function(mean, shape) {
  v <- mean * rnorm(length(mean))^2
  root <- mean + mean / (2 * shape) * (v - sqrt(4 * shape * v + v^2))
  ifelse(runif(length(mean)) <= mean / (mean + root), root, mean^2 / root)
}

# Generalised linear models --------------------------------------------------------------------

set.seed(1)
n <- 90
d <- data.frame(
  x = uniform(n), f = rep(c("a", "b", "c"), length.out = n), w = sample(4, n, TRUE),
  exposure = uniform(n, 0.5, 3), trials = sample(3:12, n, TRUE)
)
eta <- 0.9 * d$x + c(0, 0.3, -0.2)[factor(d$f)]
d$normal <- round(rnorm(n, 3 + 2 * eta, 1 / sqrt(d$w)), 3)
d$event <- rbinom(n, 1, exp(eta - 1.7))
d$successes <- rbinom(n, d$trials, plogis(2 * eta - 1))
d$count <- rpois(n, d$exposure * exp(0.8 + eta))
d$positive <- signif(rgamma(n, 5, 5 / exp(eta)), 4)
d$duration <- signif(inverse_gaussian_draws(exp(eta), 12), 4)
d$clumped <- rnbinom(n, size = 2, mu = d$exposure * exp(1 + eta))
write_table(d, "glm_data")

exact <- glm.control(epsilon = 1e-14, maxit = 200)
models <- list(
  gaussian = glm(normal ~ x + f, gaussian, d),
  gaussian_weights = glm(normal ~ x + f, gaussian, d, w),
  gaussian_log = glm(normal ~ x + f, gaussian("log"), d, control = exact),
  logit = glm(event ~ x + f, binomial, d, control = exact),
  probit = glm(event ~ x + f, binomial("probit"), d, control = exact),
  cloglog = glm(event ~ x + f, binomial("cloglog"), d, control = exact),
  cloglog_offset = glm(
    event ~ x + f + offset(log(exposure)), binomial("cloglog"), d, control = exact
  ),
  binomial_log = glm(event ~ x + f, binomial("log"), d, start = c(-1, 0, 0, 0), control = exact),
  trials = glm(cbind(successes, trials - successes) ~ x + f, binomial, d, control = exact),
  proportion = glm(successes / trials ~ x + f, binomial, d, trials, control = exact),
  poisson = glm(count ~ x + f, poisson, d, control = exact),
  poisson_identity = glm(
    count ~ x + f, poisson("identity"), d, start = c(5, 0, 0, 0), control = exact
  ),
  poisson_sqrt = glm(count ~ x + f, poisson("sqrt"), d, control = exact),
  poisson_offset = glm(count ~ x + f + offset(log(exposure)), poisson, d, control = exact),
  poisson_weights = glm(count ~ x + f, poisson, d, w, control = exact),
  gamma = glm(positive ~ x + f, Gamma("log"), d, control = exact),
  gamma_inverse = glm(positive ~ x + f, Gamma, d, start = c(1, 0, 0, 0), control = exact),
  gamma_weights = glm(positive ~ x + f, Gamma("log"), d, w, control = exact),
  inverse_gaussian = glm(
    duration ~ x + f, inverse.gaussian, d, start = c(1, 0, 0, 0), control = exact
  ),
  inverse_gaussian_weights = glm(duration ~ x + f, inverse.gaussian("log"), d, w, control = exact),
  negative_binomial = glm.nb(clumped ~ x + f, d, control = glm.control(1e-11, 200)),
  negative_binomial_offset = glm.nb(
    clumped ~ x + f + offset(log(exposure)), d, control = glm.control(1e-11, 200)
  )
)
# R warns when an early step leaves a link's range; what counts is where it ends.
stopifnot(sapply(models, function(model) model$converged && !model$boundary))
write_table(stack_cases(models, function(model) {
  table <- coef(summary(model))
  data.frame(term = rownames(table), estimate = table[, 1], se = table[, 2], p_value = table[, 4])
}), "glm_coefficients")
write_table(stack_cases(models, function(model) {
  data.frame(
    deviance = model$deviance, null_deviance = model$null.deviance,
    dispersion = summary(model)$dispersion, llf = c(logLik(model)), aic = AIC(model),
    alpha = if (is.null(model$theta)) NA else 1 / model$theta
  )
}), "glm_fits")

# Random intercepts, by REML -------------------------------------------------------------------

grouped <- function(sizes, spread, draw) {
  g <- rep(seq_along(sizes), sizes)
  x <- uniform(length(g))
  effects <- rnorm(length(sizes), 0, spread)
  data.frame(g = factor(sprintf("g%02d", g)), x, y = draw(x + effects[g]))
}
set.seed(2)
sets <- list(
  gaussian = grouped(rep(2:9, 3), 1, function(eta) round(rnorm(length(eta), 1 + eta, 0.7), 3)),
  poisson = grouped(rep(3:8, 4), 0.6, function(eta) rpois(length(eta), exp(1 + eta))),
  negative_binomial = grouped(rep(2, 80), 0.7, function(eta) {
    rnbinom(length(eta), size = 1 / 0.2, mu = exp(2 + eta))
  })
)
families <- list(gaussian = gaussian(), poisson = poisson(), negative_binomial = nb())
models <- Map(function(data, family) {
  gam(y ~ x + s(g, bs = "re"), family, data, method = "REML")
}, sets, families)
for (case in names(sets)) write_table(sets[[case]], paste0("groups_", case))
write_table(stack_cases(models, function(model) {
  data.frame(g = levels(model$model$g), effect = round(coef(model)[-(1:2)], 4))
}), "groups_effects")
write_table(stack_cases(models, function(model) {
  theta <- model$family$getTheta
  data.frame(
    slope = coef(model)[["x"]], se = sqrt(model$Vp[2, 2]), edf = sum(model$edf),
    dispersion = model$sig2, alpha = if (is.null(theta)) NA else 1 / theta(TRUE)
  )
}), "groups_fits")

# Smooth curves, by REML -----------------------------------------------------------------------

set.seed(3)
n <- 400
d <- data.frame(x = uniform(n), z = uniform(n))
eta <- sin(2 * pi * d$x) + 6 * (d$z - 0.4)^2 - 0.5
d$gaussian <- round(rnorm(n, eta, 0.5), 2)
d$binomial <- rbinom(n, 1, plogis(1.5 * eta))
d$poisson <- rpois(n, exp(1 + eta))
d$gamma <- signif(rgamma(n, 4, 4 / exp(eta)), 3)
write_table(d, "smooth_data")

families <- list(
  gaussian = gaussian(), binomial = binomial(), poisson = poisson(), gamma = Gamma("log")
)
models <- Map(function(response, family) {
  gam(reformulate(c("s(x)", "s(z)"), response), family, d, method = "REML")
}, names(families), families)
# The rows are in random order, so the first 50 are a sample.
write_table(stack_cases(models, function(model) {
  link <- predict(model, d[1:50, ], se.fit = TRUE)
  data.frame(link = round(c(link$fit), 4), se = round(c(link$se.fit), 4))
}), "smooth_values")
write_table(stack_cases(models, function(model) {
  data.frame(edf = sum(model$edf), deviance = model$deviance, dispersion = model$sig2)
}), "smooth_fits")
