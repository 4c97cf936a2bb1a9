# R's answers on the bundled data sets. From the project's root: Rscript tests/r/answers.R
# Needs clubSandwich, sandwich, glmnet, mgcv and jsonlite.
suppressMessages(for (name in c("clubSandwich", "sandwich", "glmnet", "mgcv", "splines"))
  library(name, character.only = TRUE))
load_data <- function(name) read.csv(file.path("semipar/datasets", paste0(name, ".csv")))
wages <- load_data("wage1"); houses <- load_data("hprice3"); mroz <- load_data("mroz")
errors <- function(covariance, terms) unname(sqrt(diag(covariance))[terms])

# The fit's degrees of freedom, and the HTZ tests of its first two, three, ... terms.
small_sample <- function(formula, data, terms, cluster) {
  fit <- lm(formula, data)
  covariance <- vcovCR(fit, cluster, "CR2")
  single <- as.data.frame(coef_test(fit, covariance))[match(terms, names(coef(fit))), ]
  joint <- do.call(rbind, lapply(2:length(terms), function(count)
    Wald_test(fit, constrain_zero(terms[1:count]), covariance, test = "HTZ")))
  list(terms = terms, coef = single$beta, se = single$SE, df = single$df_Satt, p = single$p_Satt,
       F = joint$Fstat, df_denom = joint$df_denom, joint_p = joint$p_val)
}

spline <- lm(lwage ~ educ + female + bs(exper, knots = c(5, 13.5, 26)), wages, weights = 1 + numdep)
types <- c(nonrobust = "const", HC0 = "HC0", HC1 = "HC1", HC2 = "HC2", HC3 = "HC3")
spline_errors <- lapply(types[-1], function(type) errors(vcovHC(spline, type), 2:3))

columns <- as.matrix(wages[, !names(wages) %in% c("wage", "lwage")])
lasso <- glmnet(columns, wages$lwage, lambda = c(0.1, 0.05, 0.02), thresh = 1e-20, maxit = 1e7)

smooth <- gam(lwage ~ educ + female + s(exper), data = wages, method = "REML")
at <- c(2, 5, 10, 20, 30, 40)
curve <- predict(smooth, data.frame(educ = 0, female = 0, exper = at), "terms", se.fit = TRUE)

# Heckman's estimators from their definitions, on glm's probit.
probit <- glm(inlf ~ educ + exper + nwifeinc + age + kidslt6, binomial("probit"), mroz,
              control = list(epsilon = 1e-14))
seen <- mroz$inlf == 1; W <- model.matrix(probit); X <- cbind(1, mroz$educ, mroz$exper)[seen, ]
index <- drop(W %*% coef(probit))[seen]
two_step <- lm.fit(cbind(X, dnorm(index) / pnorm(index)), mroz$lwage[seen])
logliks <- function(point) {
  index <- drop(W %*% point[4:9]); sigma <- point[10]; rho <- point[11]
  error <- drop(mroz$lwage[seen] - X %*% point[1:3]) / sigma
  replace(pnorm(-index, log.p = TRUE), seen, dnorm(error, log = TRUE) - log(sigma) +
            pnorm((index[seen] + rho * error) / sqrt(1 - rho^2), log.p = TRUE))
}
point <- c(two_step$coefficients[1:3], coef(probit), 0.67, 0)
scale <- c(0.2, 0.01, 0.004, errors(vcov(probit), 1:6), 0.02, 0.15)
scores <- function(point) sapply(seq_along(point), function(at) {
  step <- replace(0 * point, at, 1e-4 * scale[at])
  (logliks(point + step) - logliks(point - step)) / (2 * step[at])
})
for (step in 1:20) {
  information <- -optimHess(point, function(p) sum(logliks(p)), function(p) colSums(scores(p)),
                            control = list(ndeps = 1e-3 * scale))
  point <- point + solve(information, colSums(scores(point)))
}
bread <- solve(information); rows <- nrow(mroz); by_age <- rowsum(scores(point), mroz$age)
# Stata's factors for a likelihood: n / (n - 1), or G / (G - 1).
robust <- function(sums) bread %*% crossprod(sums) %*% bread * nrow(sums) / (nrow(sums) - 1)

jsonlite::write_json(list(
  versions = c(R.version.string, sapply(c("clubSandwich", "sandwich", "glmnet", "mgcv"),
    function(name) paste(name, packageVersion(name)), USE.NAMES = FALSE)),
  rows = small_sample(lwage ~ educ + nonwhite + construc + tenure + female, wages,
                      c("nonwhite", "construc", "tenure", "educ"), seq_len(nrow(wages))),
  many_clusters = small_sample(lwage ~ educ + exper + nonwhite + construc + west, wages,
                               c("nonwhite", "construc", "west", "exper"), wages$exper),
  few_clusters = small_sample(lprice ~ y81 + rooms + baths + larea, houses,
                              c("rooms", "y81"), houses$nbh),
  nested_effects = small_sample(lwage ~ educ + nonwhite + west + tenure + factor(exper), wages,
                                c("nonwhite", "west", "tenure", "educ"), wages$exper),
  spline = list(coef = unname(coef(spline)[2:3]),
                se = c(list(nonrobust = errors(vcov(spline), 2:3)), spline_errors)),
  lasso = as.numeric(coef(lasso)[, 3]),
  gam = list(coef = unname(coef(smooth)[2:3]), se = errors(vcov(smooth), 2:3), at = at,
             curve = unname(curve$fit[, 3]), curve_se = unname(curve$se.fit[, 3])),
  two_step = list(coef = unname(two_step$coefficients), probit = unname(coef(probit))),
  ml = list(coef = unname(point), loglik = sum(logliks(point)), se = list(
    nonrobust = errors(bread, 1:11), HC1 = errors(robust(scores(point)), 1:11),
    clustered = errors(robust(by_age), 1:11)))
), "tests/r/answers.json", digits = 12, auto_unbox = FALSE, pretty = TRUE)
