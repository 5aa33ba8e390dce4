"""A dataset: photos by role, with the missing roles split off the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from leafsight.core.errors import InputError
from leafsight.core.records import HEALTHY, Classes, Photo
from leafsight.data.duplicates import copy_groups
from leafsight.data.manifest import ROLES, Manifest, manifest_in, read_manifest
from leafsight.data.readers.sources import read_healthy, read_labelled
from leafsight.data.reading import Note, PhotoReader
from leafsight.data.splits import LEAST_FARMS, hold_out, units
from leafsight.runtime.photos import is_clutter

VAL_SHARE = 0.15
SCORED = ("val", "select", "test")


@dataclass(frozen=True)
class Dataset:
    classes: Classes
    train: list[Photo]
    val: list[Photo]
    healthy: list[Photo]  # To mine.
    val_healthy: list[Photo]  # Never mined: early stopping counts false alarms on them.
    select: list[Photo]
    test: list[Photo]
    select_is_own: bool  # False when it was split off `val` and `healthy`.
    notes: list[Note]

    @property
    def boxed(self) -> bool:
        return all(photo.boxes is not None for photo in self.train + self.val)

    def on_unseen_farms(self, photos: Sequence[Photo]) -> bool:
        """True only where a farms file shows it."""
        seen = {photo.farm for photo in self.train + self.healthy}
        farms = {photo.farm for photo in photos}
        return bool(photos) and None not in seen | farms and not seen & farms


def manifest_for(path: Path) -> Manifest:
    return _class_folders(path) or read_manifest(path)


def load_dataset(path: Path, index: Path | None = None) -> Dataset:
    manifest = manifest_for(path)
    if "train" not in manifest.sources:
        raise InputError(f"{manifest.file}: no 'train'. Name the folder of the training photos.")
    reader = PhotoReader(manifest.classes, index)
    roles = read_roles(manifest, ROLES, reader)
    copies = dict(zip(reader.thumbnails, copy_groups(list(reader.thumbnails.values())), strict=True))
    _drop_leaks(roles, copies, reader)
    train, val, healthy, select, test = (roles[role] for role in ROLES)

    if "healthy" not in manifest.sources:
        healthy = [replace(p, boxes=None) for p in train if p.label == HEALTHY and not p.boxes]
        train = [photo for photo in train if photo.label != HEALTHY or photo.boxes]
    if not any(photo.label != HEALTHY for photo in train):
        raise InputError(f"{manifest.file}: no diseased photo is left in train. Check its labels, and its copies.")

    def split(photos: list[Photo], share: float) -> tuple[list[Photo], list[Photo]]:
        by_farm = len({photo.farm for photo in photos} - {None}) >= LEAST_FARMS
        kept, held = hold_out(units(photos, copies, by_farm), share)
        return (kept, held) if held else hold_out(units(photos, copies, by_farm=False), share)

    spare = VAL_SHARE if select else 2 * VAL_SHARE
    if val:
        healthy, val_healthy = split(healthy, spare)
    else:  # Together, so that a farm's healthy photos go where its diseased ones do.
        unboxed = set(healthy)
        kept, held = split(train + healthy, spare)
        train, healthy = [p for p in kept if p not in unboxed], [p for p in kept if p in unboxed]
        val, val_healthy = [p for p in held if p not in unboxed], [p for p in held if p in unboxed]
        if not val_healthy:
            healthy, val_healthy = split(healthy, spare)
    if not any(photo.label != HEALTHY for photo in val):
        raise InputError(f"{manifest.file}: no diseased photo to validate on. Add photos to train, or to val.")
    select_is_own = bool(select)
    if not select:
        (val, select), (val_healthy, select_healthy) = split(val, 0.5), split(val_healthy, 0.5)
        select = (select or val) + select_healthy
        reader.notes.append(Note("select was split off val and healthy, so it shares their farms"))
    reader.note("select lacks these classes", [d for d in manifest.classes.diagnoses if d not in _labels(select)])
    reader.note("train lacks these classes", [d for d in manifest.classes.diseases if d not in _boxed(train, manifest)])
    return Dataset(manifest.classes, train, val, healthy, val_healthy, select, test, select_is_own, reader.notes)


def load_scored_roles(path: Path, classes: Classes) -> tuple[Classes, dict[str, list[Photo]], list[Note]]:
    """The photos to score a model on, with nothing split off. `classes` serve where `path` has no data.yaml."""
    if path.suffix.lower() in (".yaml", ".yml") or not path.exists() or manifest_in(path):
        manifest = read_manifest(path)
    else:
        manifest = Manifest(path, classes, _role_folders(path) or {"test": [path]})
    if not any(role in manifest.sources for role in SCORED):
        raise InputError(f"{manifest.file}: nothing to score. Add 'val', 'select' or 'test'.")
    reader = PhotoReader(manifest.classes)
    return manifest.classes, read_roles(manifest, SCORED, reader), reader.notes


def load_labelled(path: Path, classes: Classes, test: Sequence[Photo]) -> tuple[list[Photo], list[Note]]:
    """Photos to learn from that the data.yaml doesn't list. Those that are in `test` too are left out."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Give a folder of class folders, or a CSV.")
    reader = PhotoReader(classes)
    photos, scored = reader.photos(read_labelled(path, classes), path.name), {photo.digest for photo in test}
    reader.note(f"{path.name}: left out as photos of test", [photo.path for photo in photos if photo.digest in scored])
    return [photo for photo in photos if photo.digest not in scored], reader.notes


def read_roles(manifest: Manifest, roles: Sequence[str], reader: PhotoReader) -> dict[str, list[Photo]]:
    """All labels are parsed before any photo is decoded, so that a broken one is reported at once."""
    reader.read_farms(manifest.sources.get("farms", []))
    annotations = {
        role: [
            annotation
            for source in manifest.sources.get(role, [])
            for annotation in (read_healthy if role == "healthy" else read_labelled)(source, manifest.classes)
        ]
        for role in roles
    }
    return {role: reader.photos(annotations[role], role) for role in roles}


def _class_folders(path: Path) -> Manifest | None:
    """A folder without a data.yaml: a folder a class, or `train/`, `val/` and `test/` that each hold those."""
    if not path.is_dir() or manifest_in(path):
        return None
    sources = _role_folders(path) or {"train": [path]}
    names = sorted(each.name for each in sources["train"][0].iterdir() if each.is_dir() and not is_clutter(each.name))
    looks_boxed = {"images", "labels", "annotations", "jpegimages"} & {name.lower() for name in names}
    return Manifest(path, Classes(tuple(names)), sources) if len(names) > 1 and not looks_boxed else None


def _role_folders(path: Path) -> dict[str, list[Path]]:
    return {role: [path / role] for role in ROLES if (path / role).is_dir()} if (path / "train").is_dir() else {}


def _labels(photos: Sequence[Photo]) -> set[str]:
    return {photo.label for photo in photos}


def _boxed(photos: Sequence[Photo], manifest: Manifest) -> set[str]:
    kinds = {kind for photo in photos if photo.boxes for kind in photo.boxes.classes}
    return _labels(photos) | {manifest.classes.names[kind] for kind in kinds}


def _drop_leaks(roles: dict[str, list[Photo]], copies: dict[str, int], reader: PhotoReader) -> None:
    """A photo that is scored on must not be learnt from. It stays in the later role."""

    def groups(*names: str) -> set[int]:
        return {copies[photo.digest] for name in names for photo in roles[name]}

    # YOLO users without a validation set name one folder twice.
    for role, twin in (("val", "train"), ("select", "test"), ("test", "train")):
        if roles[role] and groups(role) == groups(twin):
            reader.notes.append(Note(f"{role} holds the same photos as {twin}, so it is taken as absent"))
            roles[role] = []
    if roles["test"] and groups("test") == groups("val"):
        reader.notes.append(Note("test holds the same photos as val, so it is taken as absent"))
        roles["test"] = []
    for role, later in (("train", SCORED), ("healthy", SCORED), ("val", ("test",)), ("select", ("test",))):
        taken = groups(*later)
        leaks = [photo.path for photo in roles[role] if copies[photo.digest] in taken]
        reader.note(f"{role}: left out as copies of photos in {' or '.join(later)}", leaks)
        roles[role] = [photo for photo in roles[role] if copies[photo.digest] not in taken]
