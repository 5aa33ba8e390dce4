"""Opening a stored model on its back end."""

from os import PathLike
from pathlib import Path

from leafsight.runtime.card import GATE, Card, model_folder
from leafsight.runtime.model import Model


def load_model(path: str | PathLike[str], device: str = "auto") -> Model:
    folder = model_folder(Path(path))
    card = Card.read(folder)

    from leafsight.nets.store import TorchBackend  # After the card, so that a wrong path is refused at once.

    return Model(card, TorchBackend(folder, card, device), load_model(folder / GATE, device) if card.gated else None)
