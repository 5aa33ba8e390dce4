"""COCO JSON: one file for many photos, with left, top, width and height in pixels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from leafsight.core.errors import InputError
from leafsight.data.readers.label import (
    Fault,
    Label,
    Shape,
    box_around,
    caught,
    checked_box,
    class_name,
    frame_of,
    number,
)
from leafsight.data.readers.locating import locate, tails

_WANTED = "not COCO JSON, which has images, categories, and annotations with a bbox of 4 numbers"


def read_coco(content: Any, file: Path, folders: Sequence[Path]) -> Iterator[Label | Fault]:
    """`folders` are where the photos may be."""
    try:
        names = {str(category["id"]): category["name"] for category in content["categories"]}
        items: dict[str, list[Any]] = {str(image["id"]): [] for image in content["images"]}
        if len(items) < len(content["images"]):
            raise InputError(f"{file}: two images share an id. Give each its own.")
        for position, item in enumerate(content["annotations"]):
            place = f"{file}: annotation {item.get('id', position)}"
            if (image := str(item["image_id"])) in items:
                items[image].append((item, place))
            else:
                yield Fault("broken_label", file, f"{place}: image {image} is not listed. Add it or remove this.")
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: {_WANTED} ({error!r}).") from None

    def label(image: Any, place: str) -> Label | Fault:
        photo = locate(tails(image["file_name"]), folders, file, place)
        if isinstance(photo, Fault):
            return photo
        shapes = [_shape(item, names, where) for item, where in items[str(image["id"])]]
        frame = frame_of(image.get("width"), image.get("height"), place)
        return Label(photo, file, place, shapes, in_pixels=True, frame=frame)

    for each in content["images"]:
        place = f"{file}: image {each['id']}"
        yield caught(file, place, _WANTED, partial(label, each, place))


def _shape(item: Any, names: dict[str, object], place: str) -> Shape:
    if (category := str(item["category_id"])) not in names:
        raise InputError(f"{place}: category {category} is not listed. Add it or remove this.")
    if not item.get("bbox") and item.get("segmentation"):
        box = box_around([number(value, place) for polygon in item["segmentation"] for value in polygon])
    else:
        left, top, width, height = (number(value, place) for value in item["bbox"])
        box = checked_box(left, top, left + width, top + height, place)
    return Shape(class_name(names[category], place), box, place)
