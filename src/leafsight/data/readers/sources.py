"""Which reader a folder or a file needs."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from leafsight.core.errors import InputError, suggest
from leafsight.core.files import find_file, read_text
from leafsight.core.records import HEALTHY, Classes
from leafsight.data.readers.annotation import Annotation
from leafsight.data.readers.coco import read_coco
from leafsight.data.readers.tables import read_table
from leafsight.data.readers.voc import read_voc
from leafsight.data.readers.yolo import read_yolo
from leafsight.runtime.photos import find_photos, is_clutter

_PHOTO_FOLDERS = ("images", "jpegimages")
_LABEL_FOLDERS = ("labels", "Labels", "Annotations", "annotations")
_READERS = {".txt": read_yolo, ".xml": read_voc}


def read_healthy(source: Path, classes: Classes) -> list[Annotation]:
    if source.suffix.lower() != ".csv":
        return [Annotation(photo, label=HEALTHY) for photo in _photos(source)]
    rows = read_labelled(source, classes)
    if sick := next((row for row in rows if row.label != HEALTHY), None):
        raise InputError(f"{sick.place}: '{sick.label}' among the healthy photos. Remove the row.")
    return rows


def read_labelled(source: Path, classes: Classes) -> list[Annotation]:
    """Boxes in any format, a folder a class, or a CSV. A photo that nothing describes has neither boxes nor a label."""
    if source.suffix.lower() in (".csv", ".tsv"):
        if not (rows := read_table(source, "label")):
            raise InputError(f"{source}: a header but no rows. List the photos, or remove its key from the data.yaml.")
        return [_classed(row.photo, row.value, classes, row.place) for row in rows]
    if source.suffix.lower() == ".json":
        split = source.stem.removeprefix("instances_")
        bases = (source.parent, source.parent.parent)
        folders = [base / sub for sub in (f"images/{split}", split, "images", ".") for base in bases]
        return read_coco(source, sorted(folders, key=lambda folder: not folder.is_dir()), classes)
    photos = _photos(source)
    listing = cache(_label_files)
    files = [next((f for d in _label_folders(p.parent) if (f := listing(d).get(p.stem))), None) for p in photos]
    if any(files):
        return [
            _READERS[file.suffix.lower()](file, photo, classes) if file else Annotation(photo)
            for photo, file in zip(photos, files, strict=True)
        ]
    if source.is_dir() and (coco := _coco_file(source)):
        described = read_coco(coco, [source, source / "images", coco.parent, coco.parent.parent], classes)
        listed = {annotation.photo.resolve() for annotation in described}
        return described + [Annotation(photo) for photo in photos if photo.resolve() not in listed]
    if source.is_dir() and any(photo.parent != source for photo in photos):
        folders = [source / photo.relative_to(source).parts[0] for photo in photos]
        return [
            Annotation(photo) if folder == photo else _classed(photo, folder.name, classes, str(folder))
            for photo, folder in zip(photos, folders, strict=True)
        ]
    raise InputError(
        f"{source}: no labels for these photos. Put YOLO .txt or VOC .xml files beside them or in a matching "
        "labels/ folder, add a COCO .json, or sort them into a folder a class."
    )


def _classed(photo: Path, name: str, classes: Classes, place: str) -> Annotation:
    label = classes.diagnosis_named(name)
    if label is None:
        raise InputError(f"{place}: unknown class {name!r}. {suggest(name, classes.diagnoses)} Or add it to names.")
    return Annotation(photo, label=label, place=place)


def _photos(source: Path) -> list[Path]:
    photos = list(find_photos(source) if source.is_dir() else _listed_photos(source))
    if not photos:
        raise InputError(f"{source}: no photos here. Correct the path, or remove its key from the data.yaml.")
    return photos


def _listed_photos(file: Path) -> Iterator[Path]:
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        if line.strip():
            if not (photo := find_file([file.parent], line.strip())):
                raise InputError(f"{file}:{line_number}: {line.strip()} does not exist. Correct or remove the line.")
            yield photo


def _label_folders(folder: Path) -> Iterator[Path]:
    parts = folder.absolute().parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in _PHOTO_FOLDERS:
            yield from (Path(*parts[:index], name, *parts[index + 1 :]) for name in _LABEL_FOLDERS)
            break
    yield folder
    yield from (folder / name for name in _LABEL_FOLDERS)


def _label_files(folder: Path) -> dict[str, Path]:
    files = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []  # So that a .txt wins over an .xml.
    return {file.stem: file for file in files if file.suffix.lower() in _READERS}


def _coco_file(folder: Path) -> Path | None:
    inside = [file for file in sorted(folder.glob("*.json")) if not is_clutter(file.name)]
    if len(inside) > 1:
        raise InputError(f"{folder}: several .json files. Name the COCO file itself in the data.yaml.")
    beside = (
        base / name
        for base in (folder.parent, folder.parent.parent)
        for name in (f"annotations/instances_{folder.name}.json", f"annotations/{folder.name}.json")
    )
    return next((file for file in (*inside, folder.parent / f"{folder.name}.json", *beside) if file.is_file()), None)
