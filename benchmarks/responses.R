# mgcv on the data that responses.py has written to a folder: Rscript responses.R FOLDER FAMILY
suppressMessages(library(mgcv))
arguments <- commandArgs(TRUE)
d <- read.csv(file.path(arguments[1], "data.csv"))
case <- arguments[2]
first <- y ~ s(x0) + s(x1) + s(x2) + s(x3) + s(x4)
second <- ~ s(x0) + s(x3) + s(x4)
if (case == "ordinal") d$y <- d$y + 1
seconds <- system.time(m <- switch(case,
  cox = gam(first, cox.ph(), d, weights = event),
  ordinal = gam(first, ocat(R = 4), d, method = "REML"),
  multinomial = gam(list(first, first[-2]), multinom(K = 2), d),
  gaussian = gam(list(first, second), gaulss(), d),
  gamma = gam(list(first, second), gammals(), d),
  student = gam(first, scat(), d, method = "REML"),
  shash = gam(list(first, second, ~1, ~1), shash(), d),
  beta = gam(first, betar(), d, method = "REML"),
  poisson = gam(list(first, second), ziplss(), d)
))[["user.self"]]
link <- as.matrix(predict(m))
parameters <- if (case != "cox") as.matrix(fitted(m))
values <- switch(case,
  multinomial = link,
  gaussian = cbind(link[, 1], -log(parameters[, 2])),
  gamma = cbind(link[, 1], parameters[, 2] / 2),
  shash = parameters[, 1:2],
  # A hurdle model, which shares only its mean with a zero-inflated one.
  poisson = log(predict(m, type = "response")),
  link[, 1]
)
write.csv(data.frame(seconds, values), file.path(arguments[1], "answer.csv"), row.names = FALSE)
