"""`data.yaml`: the classes, and where each role's photos are."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from leafsight.core.errors import InputError, suggest
from leafsight.core.files import read_text
from leafsight.core.records import Classes, name_key

ROLES = ("train", "val", "healthy", "select", "test")
_KEYS = (*ROLES, "names", "healthy_names", "farms")
_NOTHING = ("", "~", "null")


@dataclass(frozen=True)
class Manifest:
    file: Path
    classes: Classes
    sources: dict[str, list[Path]]  # For each role, and for `farms`.


def read_manifest(path: Path) -> Manifest:
    file = _locate(path)
    entries, places = _parse(file)
    for key in entries:
        if key not in _KEYS and (meant := get_close_matches(key.lower(), _KEYS, 1, 0.74)) and meant[0] not in entries:
            raise InputError(f"{places[key]}: unknown key '{key}'. Did you mean '{meant[0]}'?")
    if "names" not in entries:
        raise InputError(f"{file}: no 'names'. List the classes, as in names: [rust, blight].")
    classes = Classes(_names(entries["names"], places["names"]), tuple(_listed(entries.get("healthy_names", []))))
    for name in classes.healthy_names:
        if classes.index(name) is None:
            raise InputError(f"{places['healthy_names']}: '{name}' is not in names. {suggest(name, classes.names)}")
    if not classes.diseases:
        raise InputError(f"{places['names']}: every class is healthy. Name at least one disease.")
    if entries.get("nc", str(len(classes.names))) != str(len(classes.names)):
        raise InputError(f"{places['nc']}: nc is {entries['nc']}, but names has {len(classes.names)}. Make them agree.")
    # YOLO's `path` is often relative to a folder of its own, and Roboflow starts each entry with "../".
    roots = [file.parent / Path(str(entries.get("path", "."))).expanduser(), file.parent]
    sources = {
        key: [_find(entry, roots, f"{places[key]}: {key}") for entry in _listed(entries[key])]
        for key in (*ROLES, "farms")
        if key in entries
    }
    return Manifest(file, classes, sources)


def manifest_in(folder: Path) -> Path | None:
    files = [folder / name for name in ("data.yaml", "data.yml", "dataset.yaml")]
    return next((file for file in files if file.is_file()), None)


def _locate(path: Path) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder. Give a data.yaml, or the folder that holds it.")
    if file := manifest_in(path):
        return file
    raise InputError(f"{path}: no data.yaml here. Write one that has 'names' and 'train', or give its path.")


def _parse(file: Path) -> tuple[dict[str, Any], dict[str, str]]:
    text = read_text(file)
    try:
        # The base loader keeps every scalar as text, so classes named `no` or `1` stay what they are.
        entries, root = yaml.load(text, yaml.BaseLoader), yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{file}:{line}: not valid YAML ({error.problem}). Mend that line.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{file}: not valid YAML. Save it as plain UTF-8 text.") from None
    if root is None or not isinstance(entries, dict):
        raise InputError(f"{file}: expected keys such as 'names' and 'train', one a line.")
    places: dict[str, str] = {}
    for key, _ in root.value:
        place = f"{file}:{key.start_mark.line + 1}"
        if key.value in places:
            raise InputError(f"{place}: '{key.value}' stands twice. Keep one, with a list if there are several values.")
        places[key.value] = place
    return {key: value for key, value in entries.items() if value and value not in _NOTHING}, places


def _listed(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]


def _names(value: Any, place: str) -> tuple[str, ...]:
    if isinstance(value, dict):
        if set(value) != {str(index) for index in range(len(value))}:
            raise InputError(f"{place}: the class numbers have a gap. Number them from 0 to {len(value) - 1}.")
        value = [value[str(index)] for index in range(len(value))]
    if not isinstance(value, list) or not all(isinstance(name, str) and name.strip() for name in value):
        raise InputError(f"{place}: names must be a list of class names, as in names: [rust, blight].")
    if len(set(map(name_key, value))) < len(value):
        raise InputError(f"{place}: a class is named twice. Give each class its own name.")
    return tuple(name.strip() for name in value)


def _find(entry: str, roots: list[Path], place: str) -> Path:
    written = entry.replace("\\", "/")
    candidates = [root / Path(form).expanduser() for form in (written, written.removeprefix("../")) for root in roots]
    for candidate in candidates:
        if candidate.exists():
            return candidate
    raise InputError(
        f"{place}: {candidates[0]} does not exist. Correct the path; it starts from the data.yaml's folder."
    )
