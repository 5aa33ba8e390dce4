"""Putting a model into a run's folder, whole or not at all."""

import shutil
from pathlib import Path

from leafsight.core.errors import InputError
from leafsight.runtime.card import CARD, Card


def check_destination(folder: Path) -> None:
    if folder.exists() and not (folder / CARD).is_file():
        raise InputError(f"{folder} exists and is not a leafsight model. Choose another hydra.run.dir.")


def publish(source: Path, card: Card, folder: Path) -> None:
    """A copy, so that the model outlives the cache."""
    fresh, old = folder.with_name(".model.new"), folder.with_name(".model.old")
    for leftover in (fresh, old):
        shutil.rmtree(leftover, ignore_errors=True)
    shutil.copytree(source, fresh)
    card.write(fresh)
    if folder.exists():
        folder.rename(old)
    fresh.rename(folder)
    shutil.rmtree(old, ignore_errors=True)
