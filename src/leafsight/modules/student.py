"""The LightningModule for a detector that learns from a teacher as well as from its labels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from leafsight.core.records import Classes
from leafsight.core.settings import LossSettings, OptimizerSettings, SoftLossSettings
from leafsight.methods.distillation import soft_loss
from leafsight.modules.detector import Detector
from leafsight.nets.fusing import fuse
from leafsight.nets.interface import Batch
from leafsight.nets.yolo import Yolo


class Student(Detector):
    """Minimises α · soft + β · hard. Both networks have the same classes, levels and anchors."""

    def __init__(
        self,
        net: Yolo,
        teacher: Yolo,
        soft: SoftLossSettings,
        classes: Classes,
        loss: LossSettings,
        optimizer: OptimizerSettings,
        frozen: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__(net, classes, loss, optimizer, frozen)
        fuse(teacher)
        self.soft = soft
        self.teachers = (teacher.requires_grad_(False),)  # In a tuple, so that Lightning neither trains nor saves it.

    def on_fit_start(self) -> None:
        self.teachers[0].to(self.device).to(memory_format=torch.channels_last)

    def training_step(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            theirs = self.teachers[0].activations(batch.images)
        ours = self.net.activations(batch.images)
        soft, hard = soft_loss(ours, theirs, self.soft), self.net.loss_of(ours.levels, batch, self.loss)
        return self.minimise(
            {name: self.soft.alpha * value for name, value in soft.items()}
            | {name: self.soft.beta * value for name, value in hard.items()}
        )
