"""The settings of every fuzzing test: seeded by default, and longer and fresh under GAUDIT_FUZZ_EXAMPLES."""

import os

import pytest
from hypothesis import HealthCheck, settings

_LONG_RUN = int(os.environ.get("GAUDIT_FUZZ_EXAMPLES", "0"))


def fuzz(examples):
    chosen = settings(
        max_examples=_LONG_RUN or examples,
        derandomize=not _LONG_RUN,
        deadline=None,
        database=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: pytest.mark.fuzz(chosen(test))
