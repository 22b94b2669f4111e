import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run each module on one xdist worker, so that its cached fits are computed once."""
    for item in items:
        # The pages share no fit, and are too slow for one worker.
        if item.path.name != "test_vignettes.py" and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
