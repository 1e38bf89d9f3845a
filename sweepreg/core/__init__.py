"""Least squares on plain arrays, with NumPy and SciPy alone.

`reduction` turns rows into `products`, `factor` sweeps them, `refinement` repeats the two
until every digit stands, and `solution` answers questions about the result.
"""
