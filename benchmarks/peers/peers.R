# Usage: peers.R task repeats setting. Loading packages and data is not timed.
words <- commandArgs(trailingOnly = TRUE)
task <- words[1]
setting <- as.numeric(words[3])
read <- function(name) {
  values <- readBin(name, "double", file.size(name) / 8)
  matrix(values[-1], nrow = values[1])
}
x <- read("x")
y <- drop(read("y"))

if (task %in% c("gam", "bam", "bam-by", "bam-logit")) {
  # The last `setting` columns get curves.
  library(mgcv)
  d <- data.frame(y, x)
  terms <- names(d)[-1]
  curved <- seq_along(terms) > length(terms) - setting
  formula <- reformulate(ifelse(curved, sprintf("s(%s)", terms), terms), "y")
  if (task == "bam-by") {
    d$X2 <- factor(d$X2)
    formula <- y ~ X1 + X2 + s(X3, by = X2)
  }
  work <- function() {
    fit <- if (task == "gam") gam(formula, data = d, method = "REML") else
      bam(formula, if (task == "bam-logit") binomial() else gaussian(), d, discrete = TRUE, nthreads = parallel::detectCores())
    capture.output(print(summary(fit)))
    head(fitted(fit), 1000)
  }
} else if (task %in% c("feols", "fepois")) {
  # The further words are the formula, the covariance and the columns' names.
  library(fixest)
  setFixest_nthreads(parallel::detectCores())
  setFixest_notes(FALSE)
  d <- setNames(data.frame(y, x), words[-(1:5)])
  for (name in intersect(names(d), c("unit", "firm", "year"))) d[[name]] <- as.integer(d[[name]])
  rm(x, y)
  errors <- if (startsWith(words[5], "~")) as.formula(words[5]) else words[5]
  work <- function() {
    fit <- match.fun(task)(as.formula(words[4]), d, vcov = errors)
    capture.output(print(summary(fit)))
    coeftable(fit)[if (names(coef(fit))[1] == "(Intercept)") 2 else 1, 1:2]
  }
} else if (task == "npplreg") {
  library(np)
  options(np.messages = FALSE)
  d <- data.frame(y, x)
  work <- function() {
    set.seed(1)
    fit <- npplreg(npplregbw(y ~ X1 + X2 + X3 + X4 | X5, data = d))
    capture.output(summary(fit))
    coef(fit)
  }
} else if (task == "nodewise") {
  # One Lasso at the plug-in level for each of `setting` columns: no refits, no errors.
  library(glmnet)
  level <- 1.1 * qnorm(1 - 0.1 / log(nrow(x)) / (2 * ncol(x))) / sqrt(nrow(x))
  work <- function() sapply(seq_len(setting), function(j)
    glmnet(x, x[, j], exclude = j, lambda = level * sd(x[, j]))$df)
} else {
  library(glmnet)
  levels <- drop(read("levels"))
  family <- if (task == "probit") binomial(link = "probit") else "gaussian"
  control <- list(thresh = setting, epsnr = max(setting, 1e-16), maxit = 1e8, mxitnr = 200, fdev = 0, devmax = 1)
  work <- function() as.matrix(coef(glmnet(x, y, family = family, lambda = levels, standardize = FALSE, control = control)))
}

seconds <- numeric(as.integer(words[2]))
for (at in seq_along(seconds)) {
  start <- Sys.time()
  found <- work()
  seconds[at] <- as.numeric(Sys.time() - start, units = "secs")
}
writeBin(seconds, "seconds")
writeBin(as.numeric(found), "found")
