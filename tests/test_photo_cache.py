import pickle
from dataclasses import replace

import numpy as np
import pytest
from helpers import write_photo

from leafsight.core.errors import InputError
from leafsight.core.records import Photo
from leafsight.data.copy_store import CopyStore
from leafsight.data.dataset import load_dataset
from leafsight.data.index import file_digest
from leafsight.data.photo_cache import PhotoCache
from leafsight.runtime.photos import read_photo


@pytest.fixture
def large(tmp_path):
    return write_large(tmp_path, quality=100)


def write_large(folder, quality):
    paths = [write_photo(folder / f"{seed}.jpg", seed, (1200, 900), quality=quality) for seed in range(3)]
    return [Photo(path, file_digest(path), 1200, 900, "rust") for path in paths]


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def test_memory_keeps_to_its_budget_and_small_photos_get_no_copies(demo, tmp_path):
    photos, cache = load_dataset(demo).train, PhotoCache(10.5 * 64 * 64 * 3 / 1e9, CopyStore(tmp_path, 1))
    cache.hold(photos, 64)
    assert len(cache.pixels) == 10
    assert cache.read(photos[-1], 64).shape == (64, 64, 3) and len(cache.pixels) == 10
    assert cache.read(replace(photos[0], path=demo / "gone.jpg"), 64).shape == (64, 64, 3)
    assert names(tmp_path) == []


@pytest.mark.parametrize(("memory", "disk"), [(0, 0), (1, 0), (0, 1), (1, 1), (0, 1e-5)])
def test_pixels_depend_on_no_budget_and_no_earlier_run(large, tmp_path, memory, disk):
    for _ in ("cold", "warm"):
        cache = PhotoCache(memory, CopyStore(tmp_path / "copies", disk))
        cache.hold(large[:2], 96, scored=large[1:])
        for photo, scored in zip(large, cache.read_all(large, 96), strict=True):
            np.testing.assert_array_equal(scored, read_photo(photo.path, 96).pixels)
            learnt = cache.read_for_training(photo, 96)
            np.testing.assert_array_equal(learnt, PhotoCache(0).read_for_training(photo, 96))
            assert np.abs(learnt - scored.astype(int)).mean() < 3


def test_a_later_run_never_decodes_a_large_photo(large, tmp_path):
    PhotoCache(0, CopyStore(tmp_path / "copies", 1)).hold(large, 96, scored=large)
    for photo in large:
        photo.path.write_bytes(b"")
    later = pickle.loads(pickle.dumps(PhotoCache(0, CopyStore(tmp_path / "copies", 1))))  # As a spawned loader gets it.
    assert later.read(large[0], 96).shape == later.read_for_training(large[1], 96).shape == (72, 96, 3)


def test_exact_copies_get_only_the_room_that_is_left_of_a_tenth(tmp_path):
    photos, cache = write_large(tmp_path, quality=50), PhotoCache(0, CopyStore(tmp_path / "copies", 1))
    cache.hold(photos, 600)
    cache.read_all(photos, 600)
    assert [name.rpartition(".")[2] for name in names(tmp_path / "copies")] == ["jpeg"] * 3


def test_a_copy_that_was_cut_short_is_made_again(large, tmp_path):
    cache = PhotoCache(0, CopyStore(tmp_path / "copies", 1))
    first = cache.read_for_training(large[0], 96)
    (copy,) = (tmp_path / "copies").iterdir()
    copy.write_bytes((whole := copy.read_bytes())[:1000])
    np.testing.assert_array_equal(cache.read_for_training(large[0], 96), first)
    assert copy.read_bytes() == whole


def test_a_photo_that_changes_during_a_run_leaves_no_copy(large, tmp_path):
    write_photo(large[0].path, 9, (1200, 900))
    with pytest.raises(InputError, match="changed during the run"):
        PhotoCache(0, CopyStore(tmp_path / "copies", 1)).read(large[0], 96)
    assert not (tmp_path / "copies").exists()


def test_only_the_unused_files_of_earlier_runs_make_way(tmp_path):
    first = CopyStore(tmp_path, 3.5e-6)
    for name in "abcd":
        first.put(name, bytes(1000))
    assert names(tmp_path) == ["a", "b", "c"]
    second = CopyStore(tmp_path, 3.5e-6)
    assert second.get("a") == bytes(1000)
    second.put("x", bytes(1000))
    assert names(tmp_path) == ["a", "c", "x"]
