"""Tables and plots for people, with the names that the columns had before the pipeline."""

from sweepreg._report.added_variable import AddedVariableDisplay
from sweepreg._report.checks import checks
from sweepreg._report.comparison import compare
from sweepreg._report.display import DiagnosticsDisplay
from sweepreg._report.influence import influence
from sweepreg._report.path_plot import plot_path
from sweepreg._report.results import Summary
from sweepreg._report.summary import summary
