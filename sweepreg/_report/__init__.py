"""Tables and plots for people, with the names that the columns had before the pipeline."""

from sweepreg._report.comparison import compare
from sweepreg._report.diagnostics import checks, influence
from sweepreg._report.displays import AddedVariableDisplay, DiagnosticsDisplay
from sweepreg._report.plots import draw_path
from sweepreg._report.results import Summary
from sweepreg._report.summary import summary
