"""Opening a stored model or a bundle on its back end."""

from os import PathLike
from pathlib import Path

from leafsight.core.errors import InputError
from leafsight.runtime.bundles import BundleBackend
from leafsight.runtime.card import GATE, Card, model_folder
from leafsight.runtime.model import Backend, Model


def load_model(path: str | PathLike[str], device: str = "auto") -> Model:
    folder = model_folder(Path(path))
    card = Card.read(folder)
    return Model(card, _backend(folder, card, device), load_model(folder / GATE, device) if card.gated else None)


def _backend(folder: Path, card: Card, device: str) -> Backend:
    if card.bundle:
        if device not in ("auto", "cpu"):
            raise InputError(
                f"A bundle runs on the CPU, not on '{device}'. Leave the device out, or use the run's model/."
            )
        return BundleBackend(folder, card.bundle)

    from leafsight.nets.store import TorchBackend

    return TorchBackend(folder, card, device)
