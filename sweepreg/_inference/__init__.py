"""Covariances, tests and influence, on arrays.

All of it works in the solution's orthonormal coordinates, where nothing is ill-conditioned.
A quadratic form in a rounded inverse of X'X would lose the digits that the fit has kept.
"""
