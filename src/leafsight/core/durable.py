"""Writing so that a crash or a full disk leaves the old file or the new one, and never half of either."""

import os
from pathlib import Path


def write_whole(path: Path, content: bytes | memoryview) -> None:
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.write_bytes(content)
        flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """A rename may reach the disk before the bytes do."""
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with file.open("ab") as stream:
            os.fsync(stream.fileno())
