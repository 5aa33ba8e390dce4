"""Pages that are one file, with their pictures inside and no script."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from leafsight.core.durable import write_whole


def render(template: str, path: Path, **values: Any) -> None:
    write_whole(path, rendered(template, **values).encode(errors="backslashreplace"))


def rendered(template: str, **values: Any) -> str:
    """`template` is a path inside the package."""
    environment = Environment(
        loader=PackageLoader("leafsight", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["jpeg"] = jpeg_address
    return environment.get_template(template).render(**values)


def address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg_address(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=82)
    return address("jpeg", buffer.getvalue())
