"""Models saved by version 0.1.0 open, and give the answers that it gave."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.reference.answers import QUESTIONS
from tests.reference.make_saved_answers import PATH

CASES = pickle.loads(PATH.read_bytes())
EPSILON = np.finfo(float).eps


def allowance(case, topic, name):
    """Return how far another processor or SciPy may move an answer, beyond its ninth digit."""
    answers = case["answers"][topic]
    expected = answers[name]
    if name == "predict":
        # Huge coefficients cancel, in an order that depends on the BLAS.
        coefficients = case["answers"]["attributes"]["coef_"]
        return 4 * EPSILON * np.abs(case["X"]) @ np.abs(coefficients).T
    if name == "singular_":
        return 1e-11 * expected.max()
    if name.endswith("condition_number"):
        return EPSILON * expected**2
    if name.endswith("p_value"):
        # Far in the tail, p magnifies the rounding of its statistic.
        return 1e-8 * expected
    if name.endswith(("ci_low", "ci_high")):
        # SciPy's t quantiles differ between releases, and an interval may end near 0.
        return 1e-8 * answers[name.rpartition(".")[0] + ".std_error"]
    return 0


# NumPy 1.26 takes only one absolute tolerance for a whole array.
is_close = np.vectorize(np.isclose, otypes=[bool])


@pytest.mark.parametrize(
    ("kind", "topic"), [(kind, topic) for kind in CASES for topic in CASES[kind]["answers"]]
)
def test_a_saved_model_gives_the_answers_that_it_gave(kind, topic):
    case = CASES[kind]
    found = QUESTIONS[topic](case | {"model": pickle.loads(case["model"])})
    for name, expected in case["answers"][topic].items():
        assert found[name].shape == expected.shape, name
        if expected.dtype.kind == "f":
            assert found[name].dtype == expected.dtype, name
            slack = np.nan_to_num(allowance(case, topic, name), posinf=0)
            assert is_close(found[name], expected, 1e-9, slack, equal_nan=True).all(), name
        else:
            assert_array_equal(found[name], expected, err_msg=name)
