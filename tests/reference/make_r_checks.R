# Records what lmtest, anova and car make of public tables, so that the tests need no R.
# From the project's root: Rscript tests/reference/make_r_checks.R
suppressMessages({library(car); library(lmtest); library(jsonlite)})

result <- function(test) unname(c(test$statistic, test$p.value))

# Pan's algorithm needs more than its default of 15 iterations for eight digits.
durbin_watson <- function(fit) result(dwtest(fit, iterations = 100))

check <- function(package, item, formula, weight = NULL) {
  data <- getExportedValue(package, item)
  if (is.null(weight)) {
    fit <- lm(as.formula(formula), data)
    tests <- list(result(bptest(fit)), result(resettest(fit)), durbin_watson(fit))
  } else {
    # lmtest has no tests for precision weights, so it is given the weighted rows.
    data$w <- data[[weight]]
    fit <- lm(as.formula(formula), data, weights = w)
    X <- model.matrix(fit)
    y <- model.response(model.frame(fit))
    w <- weights(fit)
    f <- fitted(fit)
    rows <- data.frame(y = sqrt(w) * y, X = I(sqrt(w) * X), Z = I(X[, -1]))
    scaled <- lm(y ~ 0 + X, rows)
    curved <- anova(lm(y ~ 0 + X, weights = w), lm(y ~ 0 + X + I(f^2) + I(f^3), weights = w))
    tests <- list(
      result(bptest(y ~ 0 + X, ~ Z, data = rows)),
      c(curved$F[2], curved$`Pr(>F)`[2]),
      durbin_watson(scaled)
    )
  }
  list(table = c(package, item), formula = formula, weight = weight, tests = tests)
}

comparison <- function(package, item, formulas, weight = NULL) {
  data <- getExportedValue(package, item)
  data$w <- if (is.null(weight)) 1 else data[[weight]]
  fits <- lapply(formulas, function(formula) lm(as.formula(formula), data, weights = w))
  table <- do.call(anova, fits)
  columns <- list(
    df_resid = table$Res.Df, rss = table$RSS, df = table$Df, f = table$F,
    p_value = table$`Pr(>F)`, aic = sapply(fits, AIC), bic = sapply(fits, BIC)
  )
  list(table = c(package, item), formulas = formulas, weight = weight, columns = columns)
}

added <- function(weight = NULL) {
  data <- mtcars
  data$w <- if (is.null(weight)) 1 else data[[weight]]
  fit <- lm(mpg ~ wt + factor(cyl) + hp, data, weights = w)
  points <- avPlot(fit, "hp")
  list(weight = weight, points = unname(points[1:4, ]), test = unname(coef(summary(fit))["hp", -2]))
}

pdf(NULL)
values <- list(
  checks = list(
    check("datasets", "mtcars", "mpg ~ wt + factor(cyl)"),
    check("datasets", "mtcars", "mpg ~ wt + hp", "disp"),
    check("datasets", "cars", "dist ~ speed"),
    check("datasets", "women", "weight ~ height"),
    check("carData", "Prestige", "prestige ~ education + income + type"),
    check("carData", "Salaries", "log(salary) ~ rank * discipline + yrs.service"),
    check("carData", "Salaries", "log(salary) ~ rank + yrs.service", "yrs.since.phd")
  ),
  comparisons = list(
    comparison("datasets", "mtcars", c("mpg ~ 1", "mpg ~ wt", "mpg ~ poly(wt, 2) + factor(cyl)")),
    comparison("datasets", "mtcars", c("mpg ~ wt * hp", "mpg ~ wt + hp", "mpg ~ hp"), "disp"),
    comparison("carData", "Moore", c(
      "conformity ~ fcategory", "conformity ~ fcategory * partner.status",
      "conformity ~ partner.status + fcategory"
    ))
  ),
  added = list(added(), added("disp"))
)
write_json(values, "tests/reference/r_checks.json", digits = NA, auto_unbox = TRUE, null = "null", na = "null")
