"""What every reader gives, and the checks that they share."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leafsight.core.boxes import Boxes
from leafsight.core.errors import InputError, suggest
from leafsight.core.records import Classes

_MOST_OVERSHOOT = 0.5


@dataclass(frozen=True)
class Annotation:
    photo: Path
    boxes: Boxes | None = None
    label: str | None = None
    in_pixels: bool = False
    frame: tuple[float, float] | None = None  # The width and height that the labelling tool saw.
    place: str = ""


def number(text: object, place: str) -> float:
    try:
        value = float(str(text))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{place}: '{text}' is not a number. Write numbers with a decimal point, as in 0.25.")
    return value


def class_index(name: str, classes: Classes, place: str) -> int:
    index = classes.index(name)
    if index is None:
        raise InputError(f"{place}: unknown class {name!r}. {suggest(name, classes.names)} Or add it to names.")
    return index


def checked_box(left: float, top: float, right: float, bottom: float, place: str) -> list[float]:
    if right < left or bottom < top:
        raise InputError(f"{place}: the box has a negative width or height. Correct it or remove it.")
    return [left, top, right, bottom]


def as_fractions(annotation: Annotation, width: int, height: int, orientation: int) -> Boxes | None:
    """The boxes as fractions of the upright photo, which is `width` by `height`."""
    if annotation.boxes is None or not annotation.in_pixels:
        return annotation.boxes
    frame = annotation.frame or (width, height)
    boxes = annotation.boxes.scaled(1 / frame[0], 1 / frame[1])
    if (np.abs(boxes.xyxy - 0.5) > 0.5 + _MOST_OVERSHOOT).any():
        raise InputError(
            f"{annotation.place}: a box lies far outside the photo's {frame[0]:g} × {frame[1]:g} pixels. "
            "Correct the box or the stated size."
        )
    if orientation in (5, 6, 7, 8) and (frame[0] - frame[1]) * (width - height) < 0:  # The tool ignored EXIF.
        corners = boxes.xyxy.reshape(-1, 2, 2)[..., ::-1]
        corners = np.where((orientation in (6, 7), orientation in (7, 8)), 1 - corners, corners)
        return boxes.at(np.sort(corners, axis=1).reshape(-1, 4))
    return boxes
