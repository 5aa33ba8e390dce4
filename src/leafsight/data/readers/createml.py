"""CreateML JSON, as LabelImg and Roboflow write it: a list of photos, with centres and sizes in pixels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from leafsight.data.readers.label import Fault, Label, Shape, caught, centred_box, class_name, number
from leafsight.data.readers.locating import locate, tails
from leafsight.data.readers.parsing import PHOTO_LABEL_MB, parse_json

WANTED = "not CreateML JSON, a list of images with annotations. Export the labels as COCO, or as Label Studio's JSON"


def read_createml(entries: Sequence[Any], file: Path, folders: Sequence[Path]) -> Iterator[Label | Fault]:
    def label(entry: Any, place: str) -> Label | Fault:
        photo = locate(tails(entry["image"]), folders, file, place)
        return photo if isinstance(photo, Fault) else _label(entry, photo, file, place)

    for position, each in enumerate(entries, 1):
        place = f"{file}: image {position}"
        yield caught(file, place, WANTED, partial(label, each, place))


def read_own_createml(file: Path, photo: Path) -> Label:
    """A file under the photo's own name."""
    (entry,) = parse_json(file, PHOTO_LABEL_MB)
    return _label(entry, photo, file, str(file))


def _label(entry: Any, photo: Path, file: Path, place: str) -> Label:
    shapes = []
    for item in entry["annotations"]:
        x, y, width, height = (number(item["coordinates"][key], place) for key in ("x", "y", "width", "height"))
        shapes.append(Shape(class_name(item["label"], place), centred_box(x, y, width, height, place), place))
    return Label(photo, file, place, shapes, in_pixels=True)
