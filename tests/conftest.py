import itertools
import os
from pathlib import Path

import pytest

import hpcperf

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Real files from other projects, which are kept beside the checkout and not in it."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data files (../shared/data) are not here")
    return SHARED_DATA


@pytest.fixture
def write(tmp_path):
    """Write a file of the given text, and give its path."""

    def write_file(name, text):
        path = tmp_path / name
        path.write_text(text, encoding="utf-8")
        return path

    return write_file


@pytest.fixture
def ingest(tmp_path):
    """Import into a new store each time."""
    numbers = itertools.count()
    return lambda *paths, **options: hpcperf.ingest(tmp_path / f"store-{next(numbers)}.zarr", *paths, **options)


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    """Shared, so tests must not change it."""
    return hpcperf.demo(tmp_path_factory.mktemp("demo"))[0]


def pytest_sessionfinish(session):
    """CI has everything that a test can ask for, so there a skip means that something went untested."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("HPCPERF_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nHPCPERF_NO_SKIPS is set, so the skipped tests count as failures.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
