"""What does a taxi ride to the airport cost? A textbook analysis of 20 simulated trips.

The trips are simulated, not observed: they are drawn around a published fit to Chicago taxi
data, payment = 6.6456 + 0.0834 * minutes + 2.1768 * miles. Needs the `plot` extra.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sweepreg import AddedVariableDisplay, DiagnosticsDisplay, SweepOLSRegressor, summary

rng = np.random.default_rng(0)
minutes = rng.uniform(20, 70, 20).round(1)
miles = rng.uniform(10, 22, 20).round(1)
payment = (6.6456 + 0.0834 * minutes + 2.1768 * miles + rng.normal(0, 4, 20)).round(2)
method = rng.choice(["card", "cash"], 20)
trips = pd.DataFrame({"minutes": minutes, "miles": miles, "method": method, "payment": payment})
print(trips.head(), end="\n\n")

print("1. Payment on minutes and miles, for 20 simulated trips.\n")
both = SweepOLSRegressor(formula="payment ~ minutes + miles").fit(trips).summary()
print(both)
per_unit = both.coefficients.estimate
print(f"\nA mile adds ${per_unit['miles']:.2f} and a minute ${per_unit['minutes']:.2f}.")

low, high = both.coefficients.loc["minutes", ["ci_low", "ci_high"]]
print(f"\n2. The interval for minutes, {low:.2f} to {high:.2f}, holds zero, so drop minutes.\n")
model = SweepOLSRegressor(formula="payment ~ miles").fit(trips)
print(model.summary())

print("\n3. Look for a pattern in the two residual plots: there should be none.")
DiagnosticsDisplay.from_estimator(model, trips, kind=["observed", "residuals"])

print("\n4. Would another feature help? If so, its added-variable plot has a clear slope.")
_, axes = plt.subplots(1, 2, figsize=(8.8, 3.6), layout="constrained")
for feature, ax in zip(["minutes", "method"], axes, strict=True):
    added = AddedVariableDisplay.from_estimator(model, trips, feature=feature, ax=ax)
    print(f"   {added.feature_name}: slope {added.slope:.2f}, p = {added.p_value:.2f}")

print("\n5. Add the method anyway. It is text, so it is a factor, with card as the baseline.\n")
as_factor = SweepOLSRegressor(formula="payment ~ miles + method").fit(trips)
print(as_factor.summary())

print("\n6. Make a column for each method instead. They sum to 1: the dummy trap.\n")
trips = trips.assign(card=trips.method == "card", cash=trips.method == "cash")
trapped = SweepOLSRegressor(formula="payment ~ miles + card + cash").fit(trips)
print(summary(trapped, feature_groups={"method": ["card", "cash"]}))

swapped = SweepOLSRegressor(formula="payment ~ miles + cash + card").fit(trips)
gap = np.ptp([each.predict(trips) for each in (as_factor, trapped, swapped)], axis=0).max()
print(f"\n7. With the columns reordered, {swapped.aliased_features_[0]} is aliased instead.")
print(f"The coefficients change, but the three models' fitted values agree to ${gap:.10f}.")

plt.show()
