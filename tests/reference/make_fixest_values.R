# Records fixest's clustered errors on a simulated panel, so that the tests need no R.
# From the project's root: Rscript tests/reference/make_fixest_values.R
suppressMessages({library(fixest); library(jsonlite)})

set.seed(1)
n <- 260
data <- data.frame(firm = sample(60, n, TRUE, prob = (1:60)^1.5), year = sample(12, n, TRUE))
data$industry <- data$firm %% 14
data$region <- sample(15, n, TRUE)
# Firms below 30 and the others never share a shift, so the two factors are disconnected.
data$shift <- sample(3, n, TRUE) + 3 * (data$firm < 30)
data$a <- round(rnorm(n) + data$firm / 20, 3)
data$b <- round(rnorm(n) + data$year / 5, 3)
data$w <- round(runif(n, 0.2, 3), 2)
data$y <- round(data$a - data$b + sin(data$firm) + rnorm(n) * (1 + data$year / 6), 3)

# Clusters go in unnamed. Given by name, fixest misses a factor nested in an absorbed clustering.
cases <- list()
for (factors in c("firm", "firm + year", "firm + shift", "industry^year", "firm + year + region",
                  "firm + industry")) {
  for (clusters in list("firm", "year", "industry", "region", c("firm", "year"),
                        c("industry", "region"))) {
    for (weighted in c(FALSE, TRUE)) {
      formula <- paste("y ~ a + b |", factors)
      fit <- feols(as.formula(formula), data, weights = data$w^weighted, notes = FALSE,
                   fixef.tol = 1e-11, cluster = unname(as.list(data[clusters])))
      cases[[length(cases) + 1]] <- list(
        formula = formula, clusters = I(clusters), weighted = weighted, estimate = unname(coef(fit)),
        std_error = unname(se(fit)), p_value = unname(pvalue(fit))
      )
    }
  }
}
write_json(list(data = as.list(data), cases = cases), "tests/reference/fixest_values.json",
           digits = I(13), auto_unbox = TRUE)
