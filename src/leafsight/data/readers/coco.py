"""COCO JSON: one file for many photos, with left, top, width and height in pixels."""

from pathlib import Path, PureWindowsPath
from typing import Any

from leafsight.core.boxes import Boxes
from leafsight.core.errors import InputError
from leafsight.core.files import find_file, read_json
from leafsight.core.records import Classes
from leafsight.data.readers.annotation import Annotation, checked_box, class_index, number


def read_coco(file: Path, folders: list[Path], classes: Classes) -> list[Annotation]:
    """`folders` are where the photos may be."""
    content = read_json(file)
    try:
        names = {str(category["id"]): str(category["name"]) for category in content["categories"]}
        boxes: dict[str, list[tuple[list[float], int]]] = {str(image["id"]): [] for image in content["images"]}
        if len(boxes) < len(content["images"]):
            raise InputError(f"{file}: two images share an id. Give each its own.")
        for position, item in enumerate(content["annotations"]):
            place = f"{file}: annotation {item.get('id', position)}"
            image, category = str(item["image_id"]), str(item["category_id"])
            if image not in boxes or category not in names:
                raise InputError(f"{place}: image {image} or category {category} is not listed. Add it or remove this.")
            left, top, width, height = (number(value, place) for value in item["bbox"])
            box = checked_box(left, top, left + width, top + height, place)
            boxes[image].append((box, class_index(names[category], classes, place)))
        return [_annotation(file, image, folders, boxes[str(image["id"])]) for image in content["images"]]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{file}: not COCO JSON ({error!r}). It needs images, categories, and annotations with a bbox of 4 numbers."
        ) from None


def _annotation(
    file: Path, image: dict[str, Any], folders: list[Path], boxes: list[tuple[list[float], int]]
) -> Annotation:
    name = image["file_name"]
    place = f"{file}: image {image['id']}"
    photo = find_file(folders, name) or find_file(folders, PureWindowsPath(name).name)
    if photo is None:
        raise InputError(f"{place}: {name} is not in {folders[0]}. Put the photo there, or correct its file_name.")
    width, height = (number(image.get(side) or 0, place) for side in ("width", "height"))
    labels = Boxes.of([box for box, _ in boxes], [kind for _, kind in boxes])
    return Annotation(photo, labels, in_pixels=True, frame=(width, height) if width * height else None, place=place)
