# Rscript gdina.R RESPONSES.csv Q.csv: CDM::gdina at its defaults, where slip and guess are truly 0.1. Prints JSON.
suppressMessages(library(CDM))
arguments <- commandArgs(trailingOnly = TRUE)
q <- as.matrix(read.csv(arguments[2], row.names = 1))
responses <- read.csv(arguments[1], colClasses = c("NULL", rep("integer", nrow(q))))
seconds <- system.time(fit <- gdina(responses, q, progress = FALSE))[["elapsed"]]
ends <- tapply(fit$probitem$prob, fit$probitem$itemno, function(p) c(p[1], 1 - p[length(p)]))
cat(sprintf('{"seconds": %f, "RMSE": %f}\n', seconds, sqrt(mean((unlist(ends) - 0.1)^2))))
