"""CSV files that say one thing about each photo: its class or its farm."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from leafsight.core.errors import InputError
from leafsight.core.files import read_text
from leafsight.core.records import name_key
from leafsight.data.readers.label import Fault
from leafsight.data.readers.locating import locate
from leafsight.data.readers.parsing import COLLECTION_MB, within

_HEADINGS = {
    "photo": ("photo", "image", "file", "filename", "file_name", "path"),
    "label": ("label", "class", "diagnosis", "disease"),
    "farm": ("farm",),
}


class Row(NamedTuple):
    photo: Path
    value: str
    place: str


def read_table(file: Path, column: str) -> list[Row | Fault]:
    """The header row settles the delimiter. Photos' paths start from the file's folder."""
    text = read_text(within(file, COLLECTION_MB))
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in reader:
                photo, value = _position(header, "photo"), _position(header, column)
                if photo is not None and value is not None:
                    rows = ((cells, f"{file}:{reader.line_num}") for cells in reader if cells != header)
                    return [_row(file, cells, photo, value, place) for cells, place in rows if "".join(cells).strip()]
    except csv.Error as error:
        raise InputError(f"{file}:{reader.line_num}: not valid CSV ({error}). Save it as CSV again.") from None
    raise InputError(f"{file}:1: no header row with the columns photo and {column}. Add the line: photo,{column}")


def _position(header: list[str], column: str) -> int | None:
    keys = [name_key(cell) for cell in header]
    return next((keys.index(heading) for heading in _HEADINGS[column] if heading in keys), None)


def _row(file: Path, cells: list[str], photo: int, value: int, place: str) -> Row | Fault:
    name, text = (cells[index].strip() if index < len(cells) else "" for index in (photo, value))
    if not name or not text:
        return Fault("broken_label", file, f"{place}: a cell is empty. Fill it in, or remove the row.")
    path = locate([name], [file.parent], file, place)
    return path if isinstance(path, Fault) else Row(path, text, place)
