from pathlib import Path

import pytest

import linsep as ls


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real WMAP and Planck files beside the checkout. Their licences keep them out of it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real sky data are not present")
    return folder


@pytest.fixture
def restore_threads():
    yield
    ls.set_threads()
