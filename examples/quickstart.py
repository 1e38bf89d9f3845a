"""Fit the diabetes table by a formula, with a factor, an interaction and one aliased column."""

from sklearn.datasets import load_diabetes

from sweepreg import SweepOLSRegressor

patients = load_diabetes(as_frame=True, scaled=False).frame
patients = patients.rename(columns={"target": "progression", "s1": "cholesterol", "s3": "hdl"})
patients["non_hdl"] = patients.cholesterol - patients.hdl

formula = "progression ~ C(sex) * bmi + bp + cholesterol + hdl + non_hdl"
model = SweepOLSRegressor(formula=formula).fit(patients)
print(model.summary())
