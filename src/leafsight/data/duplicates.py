"""Copies and near copies: perceptual hashes find candidates, and SSIM confirms them."""

from collections.abc import Sequence

import cv2
import numpy as np

from leafsight.core.boxes import Array
from leafsight.data.index import THUMBNAIL

_MOST_BITS_APART = 4
_LEAST_SSIM = 0.95
_FLAT_VARIANCE = 25


def copy_groups(thumbnails: Sequence[bytes]) -> list[int]:
    """For each photo, the index of the first photo that it is a copy of, or its own."""
    greys = [np.frombuffer(thumbnail, np.uint8).reshape(THUMBNAIL, THUMBNAIL) for thumbnail in thumbnails]
    hashes = np.array([_perceptual_hash(grey) for grey in greys], np.uint64)
    groups = list(range(len(greys)))
    for index, grey in enumerate(greys):
        for earlier in np.flatnonzero(np.bitwise_count(hashes[:index] ^ hashes[index]) <= _MOST_BITS_APART).tolist():
            if thumbnails[index] == thumbnails[earlier] or _ssim(grey, greys[earlier]) >= _LEAST_SSIM:
                groups[index] = groups[earlier]
                break
    return groups


def _perceptual_hash(grey: Array) -> int:
    low = cv2.dct(grey.astype(np.float32))[:8, :8]
    return int.from_bytes(np.packbits(low > np.median(low)).tobytes())


def _ssim(first: Array, second: Array) -> float:
    """Over the windows that hold detail: a plain backdrop would make all leaves on it look alike."""
    a, b = first.astype(np.float32), second.astype(np.float32)
    mean_a, mean_b, aa, bb, ab = (cv2.blur(each, (5, 5)) for each in (a, b, a * a, b * b, a * b))
    variances = aa - mean_a**2 + bb - mean_b**2
    light = (2 * mean_a * mean_b + 6.5) / (mean_a**2 + mean_b**2 + 6.5)
    structure = (2 * (ab - mean_a * mean_b) + 58.5) / (variances + 58.5)
    detailed = (light * structure)[variances > _FLAT_VARIANCE]
    return float(np.percentile(detailed, 10)) if detailed.size else 0.0
