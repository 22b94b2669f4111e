# Rscript tests/references/tweedie.R: writes the tweedie_*.csv files, for test_tweedie.py.
suppressMessages(library(mgcv))
setwd(dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))))
write_table <- function(table, name) {
  write.csv(signif(table, 12), paste0("tweedie_", name, ".csv"), row.names = FALSE, quote = FALSE)
}

grid <- expand.grid(
  y = c(0, 0.01, 1, 7, 300), mean = 2, power = c(1.05, 1.3, 1.6, 1.95), scale = c(0.01, 0.4, 20)
)
grid$log_density <- mapply(
  function(y, mean, power, scale) ldTweedie(y, mean, p = power, phi = scale)[1],
  grid$y, grid$mean, grid$power, grid$scale
)
write_table(grid, "density")

# The maximum of the likelihood over a line, the power and the dispersion, under weights.
set.seed(1)
data <- data.frame(x = round(runif(200), 3), w = sample(c(0.25, 1, 2), 200, TRUE))
data$y <- signif(mapply(function(x, w) rTweedie(exp(1 + x), 1.3, 2 / w), data$x, data$w), 5)
misfit <- function(v) {
  -sum(sapply(split(data, data$w), function(part) {
    sum(ldTweedie(part$y, exp(v[1] + v[2] * part$x), p = v[3], phi = v[4] / part$w[1])[, 1])
  }))
}
best <- nlminb(c(1, 1, 1.4, 2), misfit, lower = c(-5, -5, 1.1, 0.1), upper = c(5, 5, 1.9, 20))
write_table(data, "data")
write_table(data.frame(slope = best$par[2], power = best$par[3], llf = -best$objective), "fit")
