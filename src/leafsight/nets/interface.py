"""What training and the runtime ask of a network."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from leafsight.core.settings import LossSettings
from leafsight.runtime.detection import Candidates


class Batch(NamedTuple):
    images: Tensor  # uint8 [photos, height, width, 3]
    xyxy: Tensor  # [boxes, 4], in pixels
    classes: Tensor  # [boxes]
    owners: Tensor  # [boxes]: the photo that each box is in


class Network(nn.Module, ABC):
    backbone: nn.Module
    stride: int  # Input sides are multiples of this.

    @abstractmethod
    def architecture(self) -> dict[str, Any]:
        """The `family` and the arguments that build this network again."""

    @abstractmethod
    def traced(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """For heat maps of one photo: inner feature maps, and the scores [places, classes] that follow from them."""


class DetectionNetwork(Network):
    @abstractmethod
    def loss(self, batch: Batch, settings: LossSettings) -> dict[str, Tensor]:
        """The parts of the loss, by name. Their sum is minimised."""

    @abstractmethod
    def detect(self, images: Tensor) -> list[Candidates]:
        """Candidate boxes in pixels, before suppression, for uint8 [photos, height, width, 3]."""

    @abstractmethod
    def take_weights(self, other: "DetectionNetwork", classes: dict[int, int]) -> None:
        """Continue from a network that differs in its classes alone. `classes` maps ours to its."""


def network_input(images: Tensor) -> Tensor:
    """The permuted view is channels-last, which is what convolutions run fastest on."""
    return images.permute(0, 3, 1, 2).to(torch.float32).div_(255)
