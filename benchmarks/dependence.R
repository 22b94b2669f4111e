# Rscript dependence.R CALL FILE: evaluates CALL on each data set of FILE, as d, and writes
# FILE.out with the CPU seconds and, for an additive model, each row's fit and standard error.
suppressMessages({
  library(lme4)
  library(mgcv)
})
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[2], stringsAsFactors = TRUE)
invisible(lmer(Reaction ~ Days + (1 | Subject), sleepstudy))  # so that no fit pays for loading
results <- lapply(split(data, data$set), function(d) {
  seconds <- system.time(model <- try(eval(parse(text = arguments[1])), TRUE))[[1]]
  if (!inherits(model, "gam")) return(data.frame(set = d$set[1], seconds, fit = NA, se = NA))
  found <- predict(model, se.fit = TRUE)
  data.frame(set = d$set[1], seconds, fit = as.vector(found$fit), se = as.vector(found$se.fit))
})
write.csv(do.call(rbind, results), paste0(arguments[2], ".out"), row.names = FALSE)
