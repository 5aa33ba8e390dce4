"""Join a healthy-or-not classifier and a detector into one model."""

import shutil
from dataclasses import replace
from pathlib import Path

from leafsight.runtime.card import GATE, Card
from leafsight.stages.fitting import MODEL


def gate(out: Path, classifier: Path, detector: Path) -> None:
    shutil.copytree(detector, out / MODEL)
    shutil.copytree(classifier, out / MODEL / GATE)
    replace(Card.read(detector), gated=True).write(out / MODEL)
