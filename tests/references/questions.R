# Writes questions_*.csv: R's fits with ns(), bs(), cut() and is.na(), and its analyses of deviance.
#     Rscript tests/references/questions.R
library(splines)
folder <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
set.seed(13)
n <- 60
d <- data.frame(x = round(rgamma(n, 4, 0.1), 1), z = round(rnorm(n), 2), f = sample(c("a", "b", "c"), n, TRUE))
d$y <- round(sin(d$x / 12) + d$z + rnorm(n, 0, 0.4), 3)
d$count <- rbinom(n, 1, plogis(d$y))
d$gap <- ifelse(runif(n) < 0.25, NA, d$z)
d$label <- ifelse(runif(n) < 0.2, NA, d$f)
new <- transform(d, x = x * 1.3 - 10)  # some rows lie beyond each end

sides <- c(
  "ns(x, 4)", "ns(x, 1)", "ns(x, df=3):f", "ns(log(x + 20), 3) + z", "0 + ns(x, 4, intercept=TRUE)",
  "ns(x, knots=c(30, 50), Boundary.knots=c(20, 70))", "ns(x, 3, Boundary.knots=c(20, 70))",
  "bs(x, 6)", "bs(x)", "bs(x, knots=c(30, 50), degree=1)", "bs(x, df=4, degree=2) + f",
  "cut(x, c(0, 18, 65))", "cut(x, c(-Inf, 30, 45.5, Inf), right=FALSE)", "cut(z, 3)",
  "cut(x, seq(0, 120, 40), include.lowest=TRUE)", "is.na(gap) + x", "is.na(label) * z",
  "is.na(gap) + ifelse(is.na(gap), 0, gap)", "I(!is.na(gap) & gap > 0)", "is.na(label) + gap"
)
fits <- do.call(rbind, lapply(sides, function(side) {
  model <- lm(as.formula(paste("y ~", side)), d, na.action = na.exclude)
  later <- suppressWarnings(predict(model, new))
  data.frame(side, coefficients = paste(signif(coef(model), 10), collapse = " "),
             levels = paste(unlist(model$xlevels), collapse = " "),
             fitted = paste(signif(fitted(model), 9), collapse = " "),
             new = paste(signif(later, 9), collapse = " "))
}))

tests <- do.call(rbind, lapply(list(
  c("y", "gaussian", "x", "ns(x, 4) + f"), c("y", "gaussian", "z", "z * f"),
  c("count", "binomial", "z", "z + f"), c("count", "binomial", "1", "bs(x)"),
  c("x", "gamma", "z", "z + f")
), function(case) {
  family <- switch(case[2], gamma = Gamma("log"), get(case[2])())
  fit <- function(side) glm(as.formula(paste(case[1], "~", side)), family, d, epsilon = 1e-13)
  table <- anova(fit(case[3]), fit(case[4]), test = if (case[2] == "binomial") "Chisq" else "F")
  data.frame(response = case[1], family = case[2], small = case[3], large = case[4],
             df = table$Df[2], p_value = table[2, ncol(table)])
}))

for (name in c("d", "fits", "tests")) {
  file <- paste0("questions_", sub("^d$", "data", name), ".csv")
  write.csv(get(name), file.path(folder, file), row.names = FALSE)
}
