"""Which reader a folder or a file needs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from leafsight.core.errors import InputError
from leafsight.core.records import HEALTHY
from leafsight.data.readers.coco import read_coco
from leafsight.data.readers.createml import read_createml
from leafsight.data.readers.cvat import read_cvat
from leafsight.data.readers.label import Fault, Label, unlabelled
from leafsight.data.readers.label_studio import read_label_studio
from leafsight.data.readers.locating import PHOTO_FOLDERS, listed_photos
from leafsight.data.readers.parsing import COLLECTION_MB, parse_json
from leafsight.data.readers.sidecars import read_sidecars
from leafsight.data.readers.tables import read_table
from leafsight.runtime.photos import find_photos, is_clutter

TABLES = (".csv", ".tsv")
COLLECTIONS = (".json", ".xml")  # One file for many photos.
_BESIDE_PHOTOS = ("result.json", "project-*.json", "annotations.json", "annotations.xml", "annotations/*_default.json")


def read_source(source: Path, healthy: bool = False) -> Iterator[Label | Fault]:
    """Boxes in any format, a folder a class, or a CSV. `healthy` photos need no label."""
    try:
        if source.is_file() and source.suffix.lower() in TABLES:
            yield from _table(source)
        elif source.is_file() and source.suffix.lower() in COLLECTIONS:
            yield from _collection(source)
        else:
            found = list(find_photos(source) if source.is_dir() else listed_photos(source))
            if not found:
                raise InputError(f"{source}: no photos here. Correct the path, or remove its key from the data.yaml.")
            yield from (each for each in found if isinstance(each, Fault))
            if photos := [each for each in found if isinstance(each, Path)]:
                yield from (Label(p, p, str(p), name=HEALTHY) for p in photos) if healthy else _labels(source, photos)
    except InputError as error:
        yield Fault("broken_label", source, str(error))


def _table(file: Path) -> Iterator[Label | Fault]:
    if not (rows := read_table(file, "label")):
        raise InputError(f"{file}: a header but no rows. List the photos, or remove its key from the data.yaml.")
    return (row if isinstance(row, Fault) else Label(row.photo, file, row.place, name=row.value) for row in rows)


def _collection(file: Path, *likely: Path) -> Iterator[Label | Fault]:
    split, bases = file.stem.removeprefix("instances_"), (file.parent, file.absolute().parent.parent)
    usual = [base / folder for base in bases for folder in (f"images/{split}", split, "images", ".")]
    folders = [folder for folder in (*likely, *usual) if folder.is_dir()]
    if file.suffix.lower() == ".xml":
        return read_cvat(file, folders)
    content = parse_json(file, COLLECTION_MB)
    if not isinstance(content, list) or not content:
        return read_coco(content, file, folders)
    has_tasks = isinstance(content[0], dict) and "data" in content[0]
    return (read_label_studio if has_tasks else read_createml)(content, file, folders)


def _labels(source: Path, photos: Sequence[Path]) -> Iterator[Label | Fault]:
    for read in (_sidecars, _own_collection, _shared_collection, _class_folders) if source.is_dir() else (_sidecars,):
        if first := next(labels := read(source, photos), None):
            yield first
            yield from labels
            return
    raise InputError(
        f"{source}: no labels for these photos. Put YOLO .txt or VOC .xml files beside them or in a matching "
        "labels/ folder, add a COCO .json, or sort them into a folder a class."
    )


def _sidecars(_: Path, photos: Sequence[Path]) -> Iterator[Label | Fault]:
    return read_sidecars(photos)


def _own_collection(folder: Path, photos: Sequence[Path]) -> Iterator[Label | Fault]:
    """The file in the folder, or one that is named after it."""
    inside = _matching(folder, ("*.json", "annotations.xml", "annotations/*.json"))
    if len(inside) > 1:
        raise InputError(f"{folder}: several .json or .xml files. Name the one with the labels in a data.yaml.")
    name, parent = folder.absolute().name, folder.absolute().parent
    named = [
        base / f"annotations/{start}{name}.json" for base in (parent, parent.parent) for start in ("instances_", "")
    ]
    if file := next((file for file in (*inside, parent / f"{name}.json", *named) if file.is_file()), None):
        yield from _with_the_rest(list(_collection(file, folder, folder / "images")), photos)


def _shared_collection(folder: Path, photos: Sequence[Path]) -> Iterator[Label | Fault]:
    """The file beside an export's `images/`, which may describe the photos of other roles too."""
    own = {photo.resolve() for photo in photos}
    for above in (folder, folder.parent):
        for file in _matching(above.parent, _BESIDE_PHOTOS) if above.name.lower() in PHOTO_FOLDERS else ():
            labels = [
                each for each in _collection(file, folder) if isinstance(each, Fault) or each.photo.resolve() in own
            ]
            if labels:
                yield from _with_the_rest(labels, photos)
                return


def _class_folders(source: Path, photos: Sequence[Path]) -> Iterator[Label]:
    if any(photo.parent != source for photo in photos):
        for photo in photos:
            folder = source / photo.relative_to(source).parts[0]
            yield unlabelled(photo) if folder == photo else Label(photo, folder, str(folder), name=folder.name)


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(folder.glob(pattern)) if not is_clutter(file.name)]


def _with_the_rest(labels: Sequence[Label | Fault], photos: Sequence[Path]) -> Iterator[Label | Fault]:
    described = {label.photo.resolve() for label in labels if isinstance(label, Label)}
    yield from labels
    yield from (unlabelled(photo) for photo in photos if photo.resolve() not in described)
