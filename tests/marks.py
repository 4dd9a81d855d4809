import pytest


def exhaustive(*values, **options):
    """A case that repeats a check with other settings. Only `make test-all` runs it."""
    return pytest.param(*values, marks=pytest.mark.exhaustive, **options)
