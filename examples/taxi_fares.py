"""What does a taxi ride to the airport cost? A textbook analysis of 20 simulated trips.

The trips are simulated, not observed: they are drawn around a published fit to Chicago taxi
data, payment = 6.6456 + 0.0834 * minutes + 2.1768 * miles. Needs the `plot` extra.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sweepreg import DiagnosticsDisplay, SweepOLSRegressor, summary

rng = np.random.default_rng(0)
trips = pd.DataFrame({"minutes": rng.uniform(20, 70, 20), "miles": rng.uniform(10, 22, 20)}).round(
    1
)
payment = 6.6456 + 0.0834 * trips.minutes + 2.1768 * trips.miles + rng.normal(0, 4, 20)
payment = payment.round(2).rename("payment")
method = rng.choice(["card", "cash"], 20)

print("1. Payment on minutes and miles, for 20 simulated trips.\n")
both = summary(SweepOLSRegressor().fit(trips, payment))
print(both)
per_unit = both.coefficients.estimate
print(f"\nA mile adds ${per_unit['miles']:.2f} and a minute ${per_unit['minutes']:.2f}.")

low, high = both.coefficients.loc["minutes", ["ci_low", "ci_high"]]
print(f"\n2. The interval for minutes, {low:.2f} to {high:.2f}, holds zero, so drop minutes.\n")
X = trips[["miles"]]
model = SweepOLSRegressor().fit(X, payment)
print(summary(model))

print("\n3. Look for a pattern in the two residual plots: there should be none.")
DiagnosticsDisplay.from_estimator(model, X, payment, kind=["observed", "residuals"])

print("\n4. Add a column for each payment method. They sum to 1: the dummy trap.\n")
X = X.assign(card=method == "card", cash=method == "cash")
model = SweepOLSRegressor().fit(X, payment)
print(summary(model, feature_groups={"method": ["card", "cash"]}))

swapped = X[["miles", "cash", "card"]]
other = SweepOLSRegressor().fit(swapped, payment)
gap = np.abs(other.predict(swapped) - model.predict(X)).max()
print(f"\n5. With the columns reordered, {other.aliased_features_[0]} is aliased instead.")
print(f"The coefficients change, but no fitted value moves by more than ${gap:.10f}.")

plt.show()
