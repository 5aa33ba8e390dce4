"""A model that the user gives, for a strategy to start from."""

from pathlib import Path

from leafsight.core.errors import InputError
from leafsight.runtime.card import Card, model_folder
from leafsight.strategies.run import Run


def given_teacher(run: Run) -> Path:
    if run.settings.teacher is None:
        raise InputError("strategy=adapt needs a model to start from. Add teacher=PATH, a run's folder or its model/.")
    folder = model_folder(Path(run.settings.teacher).expanduser())
    card, diseases = Card.read(folder), run.data.classes.diseases
    if not card.draws_boxes or card.gated or card.bundle:
        raise InputError(
            f"teacher={folder} is not a plain detector. Give the model/ of auto, baseline, hsm, hsrem or compress."
        )
    if card.classes.with_healthy() != run.data.classes.with_healthy():
        raise InputError(
            f"teacher={folder} knows {', '.join(card.classes.diseases)}, and the dataset names {', '.join(diseases)}. "
            "Give the teacher's dataset as data.path. For adapt, the new farm's photos go in adapt.photos."
        )
    return folder
