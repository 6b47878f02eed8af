# Writes tests/fixtures/cdm/: the DINA estimates of R's CDM, and its statistics at those estimates.
#   Rscript experiments/peers/din_statistics.R
suppressMessages(library(CDM))
for (name in c("ecpe", "fraction")) {
  read <- function(part) read.csv(file.path(Sys.getenv("PINCVI_DATA"), name, part), row.names = 1, check.names = FALSE)
  q <- read("q.csv")
  fit <- din(read("responses.csv"), q, conv.crit = 1e-7, dev.crit = 1e-10, maxit = 5000, progress = FALSE)
  capture.output(accuracy <- cdm.est.class.accuracy(fit)$statistics)
  figures <- list(
    slip = fit$slip$est,
    guess = fit$guess$est,
    share = fit$attribute.patt$class.prob[order(rownames(fit$attribute.patt))],
    srmsr = modelfit.cor.din(fit, jkunits = 0)$modelfit.stat["SRMSR", "est"],
    accuracy = accuracy[paste0("MAP_", colnames(q)), "Pa_est"]
  )
  lines <- sprintf("%s = [%s]", names(figures), sapply(figures, function(each) toString(sprintf("%.12g", each))))
  writeLines(c(paste("# From CDM", packageVersion("CDM")), lines), file.path("tests/fixtures/cdm", paste0(name, ".toml")))
}
