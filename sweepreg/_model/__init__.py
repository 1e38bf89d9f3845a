"""The fitted model, its predictions and its saved form."""
