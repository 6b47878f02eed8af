# Rscript din.R RESPONSES.csv Q.csv TRUE_SLIP_AND_GUESS: CDM::din at its defaults. Prints its figures as JSON.
suppressMessages(library(CDM))
arguments <- commandArgs(trailingOnly = TRUE)
q <- as.matrix(read.csv(arguments[2], row.names = 1))
responses <- read.csv(arguments[1], colClasses = c("NULL", rep("integer", nrow(q))))
seconds <- system.time(fit <- din(responses, q, progress = FALSE))[["elapsed"]]
errors <- c(fit$slip$est, fit$guess$est) - as.numeric(arguments[3])
rms <- function(x) sqrt(mean(x^2))
cat(sprintf(
  '{"seconds": %f, "accuracy": "items off by %.4f = %.2f SE (rms)"}\n',
  seconds, rms(errors), rms(errors / c(fit$slip$se, fit$guess$se))
))
