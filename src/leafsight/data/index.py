"""What is known about each photo file, remembered so that it is decoded for that only once."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from leafsight.core.console import progress_bar
from leafsight.core.errors import PhotoError
from leafsight.runtime.photos import read_photo

THUMBNAIL = 64


class Facts(NamedTuple):
    digest: str
    width: int
    height: int
    orientation: int
    thumbnail: bytes  # Grey, THUMBNAIL pixels a side.


def examine(paths: Sequence[Path], index: Path | None) -> dict[Path, Facts | PhotoError]:
    if index:
        index.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(index or ":memory:", timeout=600)) as store, store:
        store.execute(f"CREATE TABLE IF NOT EXISTS photos (path PRIMARY KEY, stamp, {', '.join(Facts._fields)})")
        known: dict[Path, Facts | PhotoError] = {}
        unknown = {}
        for path in paths:
            key = (os.fsencode(path.absolute()), _stamp(path))
            if row := store.execute("SELECT * FROM photos WHERE path = ? AND stamp = ?", key).fetchone():
                known[path] = Facts(*row[2:])
            else:
                unknown[path] = key
        with ThreadPoolExecutor(os.cpu_count()) as pool, progress_bar() as bar:
            examined = bar.track(pool.map(_examine, unknown), len(unknown), description="Checking photos")
            known.update(zip(unknown, examined, strict=True))
        rows = [(*key, *facts) for path, key in unknown.items() if isinstance(facts := known[path], Facts)]
        store.executemany("REPLACE INTO photos VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    return known


def _stamp(path: Path) -> str:
    """The change time moves with any write, even one that restores the size and the modification time."""
    if not path.exists():
        return ""
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def _examine(path: Path) -> Facts | PhotoError:
    try:
        picture = read_photo(path, 4 * THUMBNAIL)
    except PhotoError as error:
        return error
    grey = Image.fromarray(picture.pixels).convert("L").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    return Facts(digest, picture.width, picture.height, picture.orientation, grey.tobytes())
