"""Run a model over photos, as `diagnose` does, and keep what it saw."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from leafsight.core.boxes import Array, Boxes
from leafsight.core.records import Photo
from leafsight.metrics.scoring import look_at
from leafsight.modules.ranks import gathered, own_chunks, rank
from leafsight.runtime.card import Card
from leafsight.runtime.loading import load_model
from leafsight.stages.workspace import Workspace, on_every_device

EVIDENCE = "evidence.npz"


@on_every_device
def predict(out: Path, work: Workspace, model: Path, scales: tuple[float, ...], photos: Sequence[Photo]) -> None:
    stored = load_model(model, "cpu" if Card.read(model).bundle else work.device)
    own = [photo for chunk in own_chunks(photos) for photo in chunk]
    viewing = replace(stored, card=replace(stored.card, scales=scales))
    seen = gathered(list(zip(*look_at(viewing, own, work.photos.read_all), strict=True)) if own else [])
    if rank() > 0:
        return
    scores, found = np.stack([scores for scores, _ in seen]), [boxes for _, boxes in seen]
    boxes = Boxes.join(found)
    ends = np.cumsum([len(each) for each in found])
    np.savez(out / EVIDENCE, scores=scores, ends=ends, xyxy=boxes.xyxy, classes=boxes.classes, box_scores=boxes.scores)


def read_evidence(folder: Path) -> tuple[Array, list[Boxes]]:
    with np.load(folder / EVIDENCE) as stored:
        boxes, ends = Boxes(stored["xyxy"], stored["classes"], stored["box_scores"]), stored["ends"]
        return stored["scores"], [boxes[start:end] for start, end in zip([0, *ends], ends, strict=False)]
