"""Inputs, each made once under the work folder. They are copies, as the peer writes into a dataset."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from leafsight.runtime.photos import find_photos

_CLASSES, _BOXES = 59, 300


def once(folder: Path, make: Callable[[Path], object]) -> Path:
    if not (done := folder.with_name(f"{folder.name}.done")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        make(folder)
        done.touch()
    return folder


def boxed(source: Path, out: Path, most: int | None = None) -> None:
    """Train and val alone, which is all that the peer reads."""
    for role in ("train", "val"):
        for kind in ("images", "labels"):
            (out / kind / role).mkdir(parents=True)
        photos = list(find_photos(source / "images" / role))
        for index in np.random.default_rng(0).permutation(len(photos))[:most]:
            shutil.copyfile(photo := photos[index], out / "images" / role / photo.name)
            shutil.copyfile(source / "labels" / role / f"{photo.stem}.txt", out / "labels" / role / f"{photo.stem}.txt")
    _manifest(out, yaml.safe_load((source / "data.yaml").read_text())["names"])


def crowded(source: Path, out: Path) -> None:
    """Random labels: many classes, and many small boxes."""
    boxed(source, out, 96)
    rng = np.random.default_rng(0)
    for file in sorted(out.glob("labels/*/*.txt")):
        places, sizes = rng.uniform(0.05, 0.95, (_BOXES, 2)), rng.uniform(0.02, 0.08, (_BOXES, 2))
        np.savetxt(file, np.column_stack([rng.integers(_CLASSES, size=_BOXES), places, sizes]), "%d" + " %.4f" * 4)
    _manifest(out, [f"disease {number}" for number in range(_CLASSES)])


def twelve_megapixels(source: Path, out: Path) -> None:
    """Enlarged, and with a sensor's noise, so that a file has a phone's 3 to 4 MB."""
    noise = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), np.int16)
    for number, photo in enumerate(list(find_photos(source))[:100]):
        large = np.asarray(Image.open(photo).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR))
        Image.fromarray((large + noise).clip(0, 255).astype(np.uint8)).save(out / f"{number}.jpg", quality=92)


def _manifest(out: Path, names: list[str]) -> None:
    (out / "data.yaml").write_text(yaml.safe_dump({"names": names, "train": "images/train", "val": "images/val"}))
