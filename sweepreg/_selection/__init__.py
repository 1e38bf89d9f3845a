"""Searches for a subset of terms. Every candidate is scored by sweeps, with no refit."""
