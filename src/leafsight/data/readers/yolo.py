"""YOLO txt: a line a box, `class x y width height` in fractions, or a polygon's corners."""

from pathlib import Path

from leafsight.core.boxes import Boxes
from leafsight.core.errors import InputError
from leafsight.core.files import read_text
from leafsight.core.records import Classes
from leafsight.data.readers.annotation import Annotation, checked_box, number

_LARGEST_FRACTION = 1.5


def read_yolo(file: Path, photo: Path, classes: Classes) -> Annotation:
    corners, kinds = [], []
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        if not (fields := line.split()):
            continue
        place = f"{file}:{line_number}"
        if len(fields) < 5 or len(fields) % 2 == 0:
            raise InputError(f"{place}: {len(fields)} values. Write five, with spaces between: class x y width height.")
        kind, *values = (number(field, place) for field in fields)
        if kind not in range(len(classes.names)):
            raise InputError(
                f"{place}: unknown class {fields[0]}. Use 0 to {len(classes.names) - 1}, or add the class to names."
            )
        if max(map(abs, values)) > _LARGEST_FRACTION:
            raise InputError(f"{place}: these look like pixels. Divide them by the photo's width and height.")
        if len(values) == 4:
            x, y, width, height = values
            corners.append(checked_box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, place))
        else:
            corners.append([min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])])
        kinds.append(int(kind))
    return Annotation(photo, Boxes.of(corners, kinds), place=str(file))
