import pytest

from tests.spec.support import Specs


@pytest.fixture
def specs(tmp_path):
    return Specs(tmp_path)
