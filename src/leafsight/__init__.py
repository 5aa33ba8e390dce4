"""Plant-disease detectors that work on farms they have never seen."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from leafsight.runtime.model import Model


def load(path: str | PathLike[str], device: str = "auto") -> Model:
    """Open a `model/` folder, a run's folder or a bundle."""
    from leafsight.runtime.loading import load_model  # Here, so that `--help` imports nothing heavy.

    return load_model(path, device)
