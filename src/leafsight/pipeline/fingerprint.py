"""Hashes of whatever a stage is given."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel


def fingerprint(value: object) -> str:
    """Files count by their content, and records by their fields, less those marked `fingerprint: False`."""
    return hashlib.sha256(json.dumps(value, default=_plain, sort_keys=True).encode()).hexdigest()[:20]


@cache
def code_fingerprint(package: str = "leafsight") -> str:
    """The source of a package, so that a fix or an upgrade never reuses a stale result."""
    source = Path(__import__(package).__file__ or "")
    return fingerprint(sorted(source.parent.rglob("*.py")) if source.name == "__init__.py" else source)


def _plain(value: Any) -> object:
    if isinstance(value, Path):
        if value.is_dir():
            return {child.name: child for child in value.iterdir()}
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(value, np.ndarray):
        return value.tobytes().hex()
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        fields = (field for field in dataclasses.fields(value) if field.metadata.get("fingerprint", True))
        return {field.name: getattr(value, field.name) for field in fields}
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A stage can't be given a {type(value).__name__}: pass files, settings or records.")
