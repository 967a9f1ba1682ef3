import warnings

import pytest


@pytest.fixture(autouse=True)
def no_numeric_warnings():
    """A NaN that numpy warns of would reach a user's terminal, and perhaps a table."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield
