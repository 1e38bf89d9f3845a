"""scikit-learn's conventions."""
