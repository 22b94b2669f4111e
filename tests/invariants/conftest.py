import dask
import pytest


@pytest.fixture(scope="session")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("invariants")


@pytest.fixture(autouse=True, scope="module")
def synchronous_scheduler():
    """Run Dask's tasks without threads, which cost more than the tasks on such small tables."""
    with dask.config.set(scheduler="synchronous"):
        yield
