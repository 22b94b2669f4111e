# Rscript peer_r.R bam|earth FOLDER: runs the tasks that peers.py wrote into FOLDER.
arguments <- commandArgs(trailingOnly = TRUE)
method <- arguments[1]
setwd(arguments[2])
suppressMessages(library(if (method == "bam") "mgcv" else "earth", character.only = TRUE))

# A factor, or a number with under five values, is an ordinary term; no basis exceeds the values.
bam_formula <- function(x, k) {
  distinct <- sapply(x, function(column) length(unique(column)))
  size <- pmin(if (k > 0) k else 10, distinct - 1)
  smooth <- sprintf("s(%s, bs = '%s', k = %d)", names(x), if (k > 0) "cr" else "tp", size)
  terms <- ifelse(sapply(x, is.factor) | distinct < 5, names(x), smooth)
  reformulate(terms[distinct > 1], "y")
}

refits <- 0
tasks <- read.table("tasks.txt", col.names = c("rows", "test", "family", "k", "kinds"))
for (i in seq_len(nrow(tasks))) {
  task <- tasks[i, ]
  kinds <- strsplit(task$kinds, "")[[1]]
  file <- file(paste0(i - 1, ".in"), "rb")
  read_frame <- function(rows) {
    columns <- lapply(kinds, function(kind) readBin(file, "double", rows))
    as.data.frame(columns, col.names = paste0("x", seq_along(kinds)))
  }
  y <- readBin(file, "double", task$rows)
  x <- read_frame(task$rows)
  test <- read_frame(task$test)
  close(file)
  for (j in which(kinds == "f")) {
    x[[j]] <- factor(x[[j]])
    test[[j]] <- factor(test[[j]], levels(x[[j]]))
  }
  if (method == "bam") {
    formula <- bam_formula(x, task$k)
    data <- cbind(x, y = y)
    # The discrete fit sometimes diverges. The other one then counts, and only its own time.
    for (discrete in c(TRUE, FALSE)) {
      fitting <- system.time(model <- try(bam(
        formula, task$family, data, method = "fREML", discrete = discrete, select = TRUE
      ), silent = discrete))
      if (inherits(model, "bam") && model$iter < gam.control()$maxit &&
          isTRUE(model$deviance <= 1.001 * model$null.deviance)) break
      refits <- refits + discrete
    }
  } else {
    glm <- if (task$family != "gaussian") list(family = task$family)
    fitting <- system.time(model <- earth(x, y, degree = 1, nk = 101, thresh = 1e-5, glm = glm))
  }
  predicting <- system.time(prediction <- predict(model, test, type = "response"))
  seconds <- c(sum(fitting[1:2]), sum(predicting[1:2]))
  writeBin(c(seconds, as.numeric(prediction)), paste0(i - 1, ".out"))
}
if (refits) cat("bam did not converge on", refits, "of", nrow(tasks), "data sets, which were fitted",
                "again with discrete=FALSE.\n")
