import pytest

from tests.helpers import INTERRUPTIBLE
from tests.reid.datasets import tiny_dmt, write_swatches
from vitrail.cli import main


@pytest.fixture
def swatches(tmp_path):
    return write_swatches(tmp_path / "swatches")


@pytest.fixture(scope="session")
def dmt_run(tmp_path_factory):
    """The whole pipeline, on the swatches beside it."""
    root = write_swatches(tmp_path_factory.mktemp("dmt") / "swatches")
    assert main(["reproduce", str(tiny_dmt(root)), *INTERRUPTIBLE, "--out", str(root.with_name("run"))]) == 0
    return root.with_name("run")
