"""Tables and plots for people, with the names that the columns had before the pipeline."""
