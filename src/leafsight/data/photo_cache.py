"""Decoded photos in memory, up to a budget."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from leafsight.core.boxes import Array
from leafsight.core.errors import InputError, PhotoError
from leafsight.core.records import Photo
from leafsight.runtime.photos import fitted, read_photo


class PhotoCache:
    """Photos past the budget are decoded at each use: under random access, eviction would gain nothing."""

    def __init__(self, budget_gb: float) -> None:
        self.budget = int(budget_gb * 1e9)
        self.pixels: dict[tuple[str, int], Array] = {}

    @property
    def used(self) -> int:
        return sum(pixels.nbytes for pixels in self.pixels.values())

    def hold(self, photos: Sequence[Photo], long_side: int) -> None:
        """Keep these photos, and no others. Done before loaders fork, so that they share one copy."""
        wanted, room = {}, self.budget
        for photo in photos:
            width, height = fitted(photo.width, photo.height, long_side)
            if (photo.digest, long_side) not in wanted and 3 * width * height <= room:
                wanted[photo.digest, long_side] = photo
                room -= 3 * width * height
        self.pixels = {key: pixels for key, pixels in self.pixels.items() if key in wanted}
        self.pixels = dict(zip(wanted, self.read_all(list(wanted.values()), long_side), strict=True))

    def read(self, photo: Photo, long_side: int) -> Array:
        if (pixels := self.pixels.get((photo.digest, long_side))) is not None:
            return pixels
        try:
            return read_photo(photo.path, long_side).pixels
        except PhotoError as error:
            raise InputError(f"{photo.path}: {error}. It changed during the run; run the command again.") from None

    def read_all(self, photos: Sequence[Photo], long_side: int) -> list[Array]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(lambda photo: self.read(photo, long_side), photos))
