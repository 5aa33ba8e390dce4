"""Label files that have their photo's name."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from leafsight.data.readers.createml import WANTED, read_own_createml
from leafsight.data.readers.label import ClassList, Fault, Label, caught, unlabelled
from leafsight.data.readers.locating import PHOTO_FOLDERS, composed
from leafsight.data.readers.voc import read_voc
from leafsight.data.readers.yolo import CLASS_LISTS, find_class_list, read_yolo
from leafsight.data.roles import role_named
from leafsight.runtime.photos import SUFFIXES, is_clutter

_LABEL_FOLDERS = ("labels", "Labels", "Annotations", "annotations")
_SUFFIXES = (".txt", ".xml", ".json")  # Where a photo has several, the first wins.


def read_sidecars(photos: Sequence[Path]) -> Iterator[Label | Fault]:
    """Nothing, if none of the photos has one."""
    listing = cache(_label_files)
    nearby = {folder: list(_label_folders(folder)) for folder in dict.fromkeys(photo.parent for photo in photos)}
    files = [
        next((file for folder in nearby[photo.parent] if (file := listing(folder).get(composed(photo.stem)))), None)
        for photo in photos
    ]
    if not any(files):
        return
    class_list = cache(find_class_list)
    for photo, file in zip(photos, files, strict=True):
        yield caught(file, str(file), WANTED, partial(_read, file, photo, class_list)) if file else unlabelled(photo)

    stems: dict[Path, set[str]] = defaultdict(set)  # Of the photos on disk: a list may name only some.
    for folder, label_folders in nearby.items():
        own = {composed(each.stem) for each in folder.iterdir() if each.suffix.lower() in SUFFIXES}
        for label_folder in filter(listing, label_folders):
            stems[label_folder] |= own
    suffixes = {file.suffix.lower() for file in files if file}
    for label_folder, known in stems.items():
        for stem, file in listing(label_folder).items():
            if stem not in known and file.suffix.lower() in suffixes and not _comes_with_exports(file):
                yield Fault("orphaned_label", file, str(file))


def _read(file: Path, photo: Path, class_list: Callable[[Path], ClassList | None]) -> Label:
    if file.suffix.lower() == ".txt":
        return read_yolo(file, photo, class_list(file.parent))
    return read_voc(file, photo) if file.suffix.lower() == ".xml" else read_own_createml(file, photo)


def _label_folders(folder: Path) -> Iterator[Path]:
    parts = folder.parts if any(part.lower() in PHOTO_FOLDERS for part in folder.parts) else folder.absolute().parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in PHOTO_FOLDERS:
            yield from (Path(*parts[:index], name, *parts[index + 1 :]) for name in _LABEL_FOLDERS)
    yield folder
    yield from (folder / name for name in _LABEL_FOLDERS)


def _label_files(folder: Path) -> dict[str, Path]:
    files = sorted(folder.iterdir(), key=str) if folder.is_dir() else []
    files = [file for file in files if not is_clutter(file.name) and file.name not in CLASS_LISTS]
    return {composed(file.stem): file for suffix in _SUFFIXES[::-1] for file in files if file.suffix.lower() == suffix}


def _comes_with_exports(file: Path) -> bool:
    return bool(role_named(file.stem)) or file.name.lower().startswith(("readme", "license", "notes.json", "labelmap"))
