"""The one `Trainer.fit` of a training stage, and what it leaves in the stage's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from torch.utils.data import DataLoader

from leafsight.callbacks.best_weights import BestWeights
from leafsight.callbacks.progress import TrainingProgress
from leafsight.core.files import write_json
from leafsight.core.records import Photo
from leafsight.modules.learner import Learner
from leafsight.modules.loaders import photo_loader
from leafsight.pipeline.plan import Plan
from leafsight.runtime.card import Card
from leafsight.stages.workspace import Part, Workspace

MODEL = "model"
TRAINING = "training.json"


def fit(
    out: Path,
    work: Workspace,
    learner: Learner,
    card: Card,
    loader: DataLoader[Any],
    val: Sequence[Photo],
    plan: Plan,
    callbacks: Sequence[Part],
    keep_last: bool = False,
) -> None:
    (out / MODEL).mkdir()
    best, progress = BestWeights(out / MODEL, keep_last), TrainingProgress(work.name)
    trainer = work.trainer(
        [best, progress, *(part.build() for part in callbacks)],
        max_epochs=plan.epochs,
        precision=plan.precision,
        logger=[instantiate(logger, save_dir=str(out)) for logger in work.loggers] or False,
    )
    try:
        trainer.fit(learner, loader, photo_loader(val, work.photos, plan.image_size))
    except SystemExit as stop:  # Lightning turns SIGTERM into a clean exit.
        raise SystemExit(stop.code or 143) from None
    card.write(out / MODEL)
    samples = trainer.global_step * plan.batch_size
    write_json(out / TRAINING, {"best_epoch": best.epoch, "samples": samples, "epochs": progress.epochs})
