# Simulates a small table and records what R makes of it, so that the tests need no R.
# From the project's root: Rscript tests/reference/make_r_values.R
suppressMessages({library(car); library(sandwich); library(jsonlite)})

set.seed(1)
n <- 80
data <- data.frame(
  size = round(rnorm(n, 50, 10), 2),
  age = round(runif(n, 0, 40), 1),
  site = factor(sample(letters[1:6], n, TRUE)),
  shift = factor(sample(c("day", "late", "night"), n, TRUE)),
  firm = sample(12, n, TRUE),
  year = sample(7, n, TRUE),
  w = round(runif(n, 0.2, 3), 2)
)
# Zone "north" is exactly sites a and b, and the other two zones cut across the rest.
data$zone <- factor(ifelse(data$site %in% c("a", "b"), "north", sample(c("east", "west"), n, TRUE)))
data$y <- round(with(data, 0.3 * size - 0.1 * age + as.integer(site) + rnorm(n, sd = size / 20)), 3)

describe <- function(formula, weighted) {
  data$weight <- if (weighted) data$w else rep(1, n)
  environment(formula) <- environment()
  fit <- lm(formula, data, weights = weight)
  report <- summary(fit)
  kept <- model.matrix(fit)[, !is.na(coef(fit))][, -1]
  reduced <- lm(data$y ~ kept, weights = data$weight)
  covariances <- c(
    list(classical = vcov(reduced)),
    sapply(paste0("HC", 0:3), function(type) vcovHC(reduced, type), simplify = FALSE),
    list(
      firm = vcovCL(reduced, data$firm, type = "HC1"),
      both = vcovCL(reduced, data[c("firm", "year")], type = "HC1"),
      HAC = NeweyWest(reduced, lag = 3, prewhite = FALSE, adjust = FALSE)
    )
  )
  L <- matrix(0, 2, fit$rank)
  L[1, 2:3] <- c(1, 2)
  L[2, 3] <- 1
  predictions <- function(interval) suppressWarnings(
    predict(fit, data[1:5, ], interval = interval, level = 0.9, weights = data$weight[1:5], se.fit = TRUE)
  )
  list(
    terms = attr(terms(fit), "term.labels"),
    weighted = weighted,
    aliased = unname(is.na(coef(fit))),
    coefficients = unname(cbind(coef(report), na.omit(confint(fit, level = 0.9)))),
    vif = diag(solve(cov.wt(kept, data$weight, cor = TRUE)$cor)),
    statistics = list(
      sigma = report$sigma, r2 = report$r.squared, adj_r2 = report$adj.r.squared,
      f = report$fstatistic[[1]], df_model = report$fstatistic[[2]], df_resid = fit$df.residual,
      f_p_value = anova(update(fit, . ~ 1), fit)[2, 6], rss = deviance(fit),
      log_likelihood = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
      condition_number = sqrt(kappa(cov.wt(kept, data$weight, cor = TRUE)$cor, exact = TRUE))
    ),
    sequential = unname(as.matrix(anova(fit)[c(1, 2, 4, 5)])),
    drop_one = unname(as.matrix(drop1(fit, test = "F")[-1, c(1, 2, 5, 6)])),
    shift_hc3 = linearHypothesis(
      reduced, diag(fit$rank)[c(FALSE, startsWith(colnames(kept), "shift")), ], vcov. = covariances$HC3
    )$F[2],
    covariances = lapply(covariances, unname),
    f_tests = lapply(covariances, function(V) linearHypothesis(reduced, L, c(0.1, -0.05), vcov. = V)$F[2]),
    confidence = unname(predictions("confidence")$fit),
    prediction = unname(predictions("prediction")$fit),
    se_fit = unname(predictions("confidence")$se.fit),
    influence = unname(cbind(
      fitted(fit), resid(fit), hatvalues(fit), rstandard(fit), rstudent(fit),
      cooks.distance(fit), dffits(fit), resid(fit) / (1 - hatvalues(fit))
    ))[1:20, ]
  )
}

full <- y ~ size + age + site + shift
aliased <- y ~ size + age + site + zone + shift
write_json(
  list(
    made_with = R.version.string,
    data = data,
    fits = list(
      plain = describe(full, FALSE), weighted = describe(full, TRUE),
      aliased = describe(aliased, FALSE), weighted_aliased = describe(aliased, TRUE)
    )
  ),
  "tests/reference/r_values.json", digits = I(13), auto_unbox = TRUE, dataframe = "columns", na = "null"
)
