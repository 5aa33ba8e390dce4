"""From files to photos with their labels, with a note of whatever was left out or mended."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from leafsight.core.errors import InputError
from leafsight.core.records import Classes, Photo
from leafsight.data.index import Facts, examine
from leafsight.data.readers.annotation import Annotation, as_fractions
from leafsight.data.readers.tables import read_table

_ROUNDING = 1e-3


@dataclass(frozen=True)
class Note:
    text: str
    files: tuple[str, ...] = ()

    def __str__(self) -> str:
        more = f" and {len(self.files) - 3} more" if len(self.files) > 3 else ""
        return f"{self.text}: {', '.join(self.files[:3])}{more}" if self.files else self.text


@dataclass
class PhotoReader:
    classes: Classes
    index: Path | None = None
    farms: dict[Path, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    thumbnails: dict[str, bytes] = field(default_factory=dict)

    def note(self, text: str, files: Sequence[object]) -> None:
        if files:
            self.notes.append(Note(f"{text} ({len(files)})", tuple(map(str, files))))

    def read_farms(self, files: Sequence[Path]) -> None:
        for row in (row for file in files for row in read_table(file, "farm")):
            if self.farms.setdefault(row.photo.resolve(), row.value) != row.value:
                raise InputError(f"{row.place}: {row.photo.name} is listed under two farms. Keep one row.")

    def photos(self, annotations: Sequence[Annotation], role: str) -> list[Photo]:
        described: dict[Path, Annotation] = {}
        missing = []
        for annotation in annotations:
            if annotation.boxes is None and annotation.label is None:
                missing.append(annotation.photo)
            elif described.setdefault(annotation.photo, annotation).label != annotation.label:
                raise InputError(f"{annotation.place}: {annotation.photo.name} is listed with two classes. Keep one.")
        self.note(f"{role}: left out for having no label; an empty label file says 'no boxes'", missing)

        photos, unreadable, clipped, sizeless = [], [], [], []
        for path, facts in examine(list(described), self.index).items():
            if not isinstance(facts, Facts):
                unreadable.append(f"{path} ({facts})")
                continue
            annotation = described[path]
            boxes = as_fractions(annotation, facts.width, facts.height, facts.orientation)
            farm = self.farms.get(path.resolve()) if self.farms else None
            photo = Photo(path, facts.digest, facts.width, facts.height, annotation.label or "", farm=farm)
            if boxes is not None:
                inside = boxes.at(boxes.xyxy.clip(0, 1))
                kept = inside[(inside.sizes > 0).all(1)]
                if (abs(inside.xyxy - boxes.xyxy) > _ROUNDING).any():
                    clipped.append(annotation.place)
                if len(kept) < len(boxes):
                    sizeless.append(annotation.place)
                    if not len(kept):  # With no box left it would pass for a healthy photo.
                        continue
                photo = replace(photo, boxes=kept, label=self.classes.diagnosis_of(kept))
            self.thumbnails[photo.digest] = facts.thumbnail
            photos.append(photo)
        self.note(f"{role}: left out as unreadable", sorted(unreadable))
        self.note(f"{role}: labels whose boxes were clipped to the photo", sorted(clipped))
        self.note(f"{role}: labels with a box of no area, left out (with the photo, if its only box)", sorted(sizeless))
        if annotations and not photos:
            raise InputError(f"No usable photo is left. {self.notes[-1]}. Restore these files.")
        return sorted(photos, key=lambda photo: photo.digest)  # File names and folder order then change no result.
