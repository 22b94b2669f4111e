# Rscript fields.R FOLDER FAMILY: fits train.csv with bam, and writes the time and test.csv's link.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
suppressMessages(library(mgcv))
train <- read.csv("train.csv")
invisible(bam(y ~ s(a, b, k = 10), data = train[1:100, ]))  # so that no time includes loading code
seconds <- system.time(model <- bam(y ~ s(a, b, k = 200), arguments[2], train))
link <- predict(model, read.csv("test.csv"), se.fit = TRUE)
write.csv(data.frame(fit = link$fit, se = link$se.fit, seconds = sum(seconds[1:2])), "answer.csv")
