import shutil
from pathlib import Path

import pytest
from helpers import LEARNT, TINY, train
from hypothesis import settings

from leafsight.data.demo import write_demo

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker trains `learnt`, first, and runs all that needs it. The other tests stay with their file."""
    items.sort(key=lambda item: "learnt" not in item.fixturenames)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("learnt" if "learnt" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, 36)
    return folder


@pytest.fixture
def dataset(demo, tmp_path):
    """A copy that a test may change."""
    return Path(shutil.copytree(demo, tmp_path / "data"))


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def quick(demo, cache, tmp_path_factory):
    """Runs a training of one epoch, which shows that the parts fit but learns nothing."""

    def run(*overrides, base=TINY):
        return train(tmp_path_factory.mktemp("run"), f"data.path={demo}", f"cache_dir={cache}", *base, *overrides)

    return run


@pytest.fixture(scope="session")
def learnt(tmp_path_factory, cache):
    """A run of HSReM on the built-in demo, long enough to work."""
    folder = tmp_path_factory.mktemp("learnt")
    return train(folder, f"cache_dir={cache}", *LEARNT, "strategy=hsrem")


@pytest.fixture(scope="session")
def learnt_data(learnt, cache):
    return cache / learnt.summary["stages"][0]["folder"]


@pytest.fixture(scope="session")
def handful(demo, tmp_path_factory):
    """The fewest photos that every strategy takes, for large networks and long lists of commands."""
    folder = Path(shutil.copytree(demo, tmp_path_factory.mktemp("handful") / "data"))
    for photos in {photo.parent for photo in folder.rglob("*.jpg")}:
        for photo in sorted(photos.iterdir())[{"train": 6, "val": 3, "healthy": 4}.get(photos.name, 2) :]:
            photo.unlink()
            (folder / "labels" / photos.name / f"{photo.stem}.txt").unlink(missing_ok=True)
    manifest = folder / "data.yaml"
    manifest.write_text(manifest.read_text().replace("farms: farms.csv", ""))
    return folder
