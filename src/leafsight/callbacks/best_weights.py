"""Saving the weight average at its best epoch."""

import math
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from leafsight.modules.learner import FITNESS
from leafsight.nets.store import save_weights


class BestWeights(Callback):
    """A tie goes to the later epoch. With `last`, every epoch ties."""

    def __init__(self, folder: Path, last: bool) -> None:
        self.folder, self.last = folder, last
        self.fitness, self.epoch = -math.inf, 0

    def on_validation_end(self, trainer: Trainer, learner: Any) -> None:
        fitness = float(trainer.callback_metrics[FITNESS])
        if self.last or fitness >= self.fitness:
            self.fitness, self.epoch = fitness, trainer.current_epoch + 1
            save_weights(learner.averaged, self.folder)
