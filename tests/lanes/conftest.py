import pytest

from tests.lanes.datasets import write_stripes


@pytest.fixture
def stripes(tmp_path):
    return write_stripes(tmp_path / "stripes")
