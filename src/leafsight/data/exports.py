"""A dataset without a data.yaml, such as a labelling tool's export: its roles and its classes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from leafsight.core.errors import InputError
from leafsight.core.records import HEALTHY, Classes, name_key
from leafsight.data.manifest import Manifest
from leafsight.data.readers.label import Fault, Label
from leafsight.data.readers.locating import photo_folder
from leafsight.data.readers.sources import read_source
from leafsight.data.roles import role_named

_WRITE_ONE = "Write one that has 'names' and 'train', or give its path."


def read_export(path: Path) -> Manifest:
    sources = role_sources(path) or {"train": [whole(path)]}
    return Manifest(path, _classes(path, sources), sources, numbered=False)


def role_sources(root: Path) -> dict[str, list[Path]]:
    """Split files, or folders, that are named after roles. Nothing, unless `train` is among them."""
    if not root.is_dir():
        return {}
    images = photo_folder(root)
    folders = _by_role(root.glob("*/"))
    splits = (
        _by_role(root.glob("*.txt")),
        _by_role(root.glob("ImageSets/Main/*.txt")),
        _by_role(root.glob("annotations/*.json")),
        _by_role(images.glob("*/") if images else ()),
        folders,
    )
    found = next((split for split in splits if "train" in split), {"train": [images]} if images and folders else {})
    return folders | found if found else {}


def whole(path: Path) -> Path:
    """The source of all of an export's photos. Beside `images/` there may be masks, which are none."""
    return (path.is_dir() and photo_folder(path)) or path


def _by_role(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Tools write a split even when it is empty. That is a fault only of `train`."""
    sources = defaultdict(list)
    for path in sorted(paths):
        role = role_named(path.stem)
        if role and (role == "train" or (any(path.iterdir()) if path.is_dir() else path.stat().st_size)):
            sources[role].append(path)
    return dict(sources)


def _classes(path: Path, sources: dict[str, list[Path]]) -> Classes:
    """Those that the labels use: class lists also hold a tool's own, such as `background` or LabelImg's `dog`."""
    names: dict[str, tuple[int, str]] = {}
    fault, contrasted = None, "healthy" in sources
    labelled = [source for role in sources if role != "healthy" for source in sources[role]]
    for label in chain.from_iterable(map(read_source, labelled)):
        if isinstance(label, Fault):
            fault = fault or label
            continue
        contrasted |= bool(label.shapes)
        for position, name in _names(label):
            names.setdefault(name_key(name), (position, " ".join(name.split())))
    # A lone folder of photos is no class: its labels are somewhere else.
    if set(names) - {HEALTHY, ""} and (contrasted or len(names) > 1):
        return Classes(tuple(name for _, name in sorted(names.values()) if name))
    if fault:
        raise InputError(f"{fault.message} With no data.yaml in {path}, the classes come from the labels.")
    raise InputError(f"{path}: no data.yaml here, and neither boxes nor a folder for each class. {_WRITE_ONE}")


def _names(label: Label) -> Iterator[tuple[int, str]]:
    """Each with its place in the class list, if there is one."""
    if label.name:
        yield 0, label.name
    for shape in label.shapes or ():
        if isinstance(shape.kind, str):
            yield 0, shape.kind
        elif not label.class_list:
            raise InputError(f"{label.file}: no classes.txt and no data.yaml names its classes. {_WRITE_ONE}")
        elif shape.kind < len(label.class_list.names):
            yield shape.kind, label.class_list.names[shape.kind]
