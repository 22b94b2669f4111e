# Rscript tests/references/responses.R: writes responses_*.csv, for test_survival.py and others.
# They were made with R 4.2.2, survival 3.5-3, MASS 7.3-58.2, nnet 7.3-18, pscl 1.5.5, mgcv 1.8-41.
suppressMessages({
  library(survival)
  library(MASS)
  library(pscl)
  library(mgcv)
})
setwd(dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))))
set.seed(15)
n <- 300
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n), 2), f = sample(c("a", "b", "c"), n, TRUE),
  g = sample(4, n, TRUE), w = sample(3, n, TRUE), o = round(rnorm(n, 0, 0.3), 2))
eta <- with(d, 0.7 * x - 0.8 * z + 0.5 * (f == "b"))
spread <- exp(0.8 * d$z - 0.5)
d <- transform(d, start = sample(0:6, n, TRUE), length = ceiling(rexp(n, exp(eta)) * 8),
  event = rbinom(n, 1, 0.7), grade = findInterval(eta + rlogis(n), c(-1.5, -0.2, 1)),
  class = apply(cbind(0, eta, -d$x * d$z) - log(matrix(rexp(3 * n), n)), 1, which.max),
  normal = round(eta + spread * rnorm(n), 3), heavy = round(eta + spread * rt(n, 4), 3),
  skewed = round(eta + spread * sinh(asinh(rnorm(n)) + 0.4), 3),
  positive = signif(exp(eta) * rgamma(n, 3 / spread^2, 3 / spread^2), 4),
  share = signif(rbeta(n, 12 * plogis(eta) / spread, 12 * plogis(-eta) / spread), 4),
  count = rpois(n, exp(eta + 1.5)) * rbinom(n, 1, plogis(2 * d$z)),
  burst = rnbinom(n, 3, mu = exp(eta + 2)) * rbinom(n, 1, plogis(2 * d$z)))
d$start <- as.double(d$start)
d$stop <- d$start + d$length
write.csv(d, "responses_data.csv", row.names = FALSE, quote = FALSE)

found <- list()
keep <- function(case, ...) {
  for (name in names(values <- list(...))) {
    found[[length(found) + 1]] <<- data.frame(case, name, value = signif(c(values[[name]]), 10))
  }
}
errors <- function(model) sqrt(diag(vcov(model)))

exact <- coxph.control(eps = 1e-11, toler.chol = 1e-13)
for (case in c("right", "counting", "weighted")) {
  formula <- switch(case, right = Surv(length, event) ~ x + z + f,
    counting = Surv(start, stop, event) ~ x + z + f + strata(g),
    weighted = Surv(length, event) ~ x + z + f + offset(o) + strata(g))
  d$weight <- if (case == "weighted") as.double(d$w) else 1
  m <- coxph(formula, d, weights = weight, control = exact, model = TRUE)
  curves <- summary(survfit(m, d[1:3, ]), times = c(3, 8, 15), extend = TRUE)
  keep(case, params = coef(m), bse = errors(m), llf = m$loglik[2], resid = resid(m)[1:20],
    deviance = resid(m, "deviance")[1:20], concordance = concordance(m)$concordance,
    survival = curves$surv, se = curves$std.err, zph = cox.zph(m)$table[, "chisq"])
}

tight <- list(reltol = 1e-15, maxit = 5000)
m <- polr(ordered(grade) ~ x + z + f + offset(o), d, weights = w, control = tight, Hess = TRUE)
keep("ordinal", params = c(coef(m), m$zeta), llf = logLik(m), probability = t(fitted(m)[1:3, ]))
m <- nnet::multinom(class ~ x + z + f, d, weights = w, reltol = 1e-16, maxit = 5000, trace = FALSE)
keep("multinomial", params = t(coef(m)), bse = errors(m), llf = logLik(m))
for (case in c("poisson", "negbin")) {
  d$y <- if (case == "poisson") d$count else d$burst
  m <- zeroinfl(y ~ x + f + offset(o) | z, d, dist = case, reltol = 1e-16)
  keep(case, params = c(coef(m), if (case == "negbin") -log(m$theta)), llf = logLik(m),
    mean = fitted(m)[1:5])
}
settle <- gam.control(epsilon = 1e-12)
m <- gam(list(normal ~ x + f, ~z), data = d, family = gaulss(b = 0), control = settle)
keep("gaussian", params = coef(m), bse = errors(m), llf = logLik(m))
m <- gam(list(positive ~ x + f, ~z), data = d, family = gammals(list("identity", "identity")), control = settle)
keep("gamma", params = coef(m) / c(1, 1, 1, 1, 2, 2), bse = errors(m) / c(1, 1, 1, 1, 2, 2), llf = logLik(m))
m <- gam(list(skewed ~ x + f, ~z, ~x, ~1), data = d, family = shash(b = 0, phiPen = 0), control = settle)
keep("shash", params = coef(m), bse = errors(m), llf = logLik(m))
write.csv(do.call(rbind, found), "responses_fits.csv", row.names = FALSE, quote = FALSE)
