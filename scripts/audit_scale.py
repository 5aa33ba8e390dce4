"""The time and memory of `leafsight audit` on 5,000 and 50,000 photos of 384 px, with an empty cache.

    python scripts/audit_scale.py PHOTOS SCRATCH

The datasets are made in SCRATCH, unless they are there already. Each photo joins four random crops of the photos in
PHOTOS. One in fifty is a resized and recompressed copy of the one before, in another role.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from leafsight.runtime.photos import find_photos

SIDE, COPY_EVERY = 384, 50


def write_dataset(photos: Path, out: Path, count: int) -> None:
    rng, half = np.random.default_rng(0), SIDE // 2
    sources = [cv2.resize(cv2.imread(path), (SIDE, SIDE)) for path in find_photos(photos)]
    for folder in ("images/train", "images/val", "labels/train", "labels/val"):
        (out / folder).mkdir(parents=True)
    for index in range(count):
        if index % COPY_EVERY == COPY_EVERY - 1:
            side, quality = int(rng.integers(half, 2 * SIDE)), int(rng.integers(50, 96))
            pixels = cv2.resize(
                cv2.imread(out / f"images/train/{index - 1}.jpg"), (side, side), None, 0, 0, cv2.INTER_AREA
            )
        else:
            places = rng.integers(0, (len(sources), half, half), (4, 3))
            crops = [sources[source][top : top + half, left : left + half] for source, top, left in places]
            pixels, quality = np.vstack([np.hstack(crops[:2]), np.hstack(crops[2:])]), 90
            boxes = np.hstack(
                [rng.integers(0, 2, (4, 1)), rng.uniform(0.2, 0.8, (4, 2)), rng.uniform(0.05, 0.3, (4, 2))]
            )
        role = "val" if index % 10 == 9 else "train"
        cv2.imwrite(out / f"images/{role}/{index}.jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
        np.savetxt(out / f"labels/{role}/{index}.txt", boxes, "%d %.5f %.5f %.5f %.5f")
    (out / "data.yaml").write_text("names: [rust, blight]\ntrain: images/train\nval: images/val\n")


def measure(data: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        start, command = time.perf_counter(), [sys.executable, "-m", "leafsight", "audit", data.absolute()]
        usage = os.wait4(subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL).pid, 0)[2]
        wall = time.perf_counter() - start
        groups = json.loads(Path(scratch, "outputs/audit/audit.json").read_text())["duplicates"]
    found = {frozenset(int(Path(photo["file"]).stem) for photo in group["photos"]) for group in groups}
    planted = {frozenset((index - 1, index)) for index in range(COPY_EVERY - 1, count, COPY_EVERY)}
    print(
        f"{count} photos: {wall:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} "
        f"MiB; {len(found & planted)} of {len(planted)} copies found, and {len(found - planted)} other groups"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[5000, 50000])
    options = parser.parse_args()
    for count in options.counts:
        if not (data := options.scratch / str(count)).exists():
            write_dataset(options.photos, data, count)
        measure(data, count)


if __name__ == "__main__":
    main()
