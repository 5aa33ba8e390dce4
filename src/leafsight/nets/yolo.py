"""YOLOv5: a backbone, a path-aggregation neck and a head with three anchors a level."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from leafsight.core.errors import InputError
from leafsight.core.settings import LossSettings
from leafsight.nets.backbones import OWN_BACKBONE, CspDarknet, TimmFeatures
from leafsight.nets.blocks import ConvBlock, CrossStage, PyramidPool, scaled_depth, scaled_width
from leafsight.nets.interface import Batch, DetectionNetwork, network_input
from leafsight.nets.yolo_loss import yolo_loss
from leafsight.runtime.detection import Candidates, decode_yolo

ANCHORS_A_LEVEL = 3
LEVEL_WIDTHS = {3: (256, 512, 1024), 4: (256, 512, 768, 1024)}


class Activations(NamedTuple):
    features: list[Tensor]  # The backbone's maps, then the neck's.
    levels: list[Tensor]  # Logits, as `forward` gives them.


class Merge(nn.Module):
    """One step of the neck: bring a map to its neighbour's stride, and mix the two."""

    def __init__(self, bring: ConvBlock, inputs: int, outputs: int, repeats: int) -> None:
        super().__init__()
        self.bring = bring
        self.mix = CrossStage(inputs, outputs, repeats, residual=False)

    def forward(self, x: Tensor, neighbour: Tensor, upsample: bool) -> tuple[Tensor, Tensor]:
        brought = self.bring(x)
        resized = nn.functional.interpolate(brought, scale_factor=2.0) if upsample else brought
        return self.mix(torch.cat([resized, neighbour], 1)), brought


class Neck(nn.Module):
    def __init__(self, inputs: list[int], widths: list[int], repeats: int) -> None:
        super().__init__()
        steps = range(len(widths) - 1)
        self.pool = PyramidPool(inputs[-1], widths[-1])
        self.top_down = nn.ModuleList(
            Merge(ConvBlock(widths[i + 1], widths[i]), widths[i] + inputs[i], widths[i], repeats)
            for i in reversed(steps)
        )
        self.bottom_up = nn.ModuleList(
            Merge(ConvBlock(widths[i], widths[i], 3, 2), 2 * widths[i], widths[i + 1], repeats) for i in steps
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        x = self.pool(maps[-1])
        laterals = []
        for merge, finer in zip(self.top_down, reversed(maps[:-1]), strict=True):
            x, lateral = merge(x, finer, upsample=True)
            laterals.append(lateral)
        outputs = [x]
        for merge, coarser in zip(self.bottom_up, reversed(laterals), strict=True):
            outputs.append(merge(outputs[-1], coarser, upsample=False)[0])
        return outputs


class Yolo(DetectionNetwork):
    anchors: Tensor  # [levels, ANCHORS_A_LEVEL, 2], in pixels

    def __init__(self, classes: int, backbone: str, width: float, depth: float, levels: int) -> None:
        super().__init__()
        if backbone != OWN_BACKBONE and levels != 3:
            raise InputError("model.levels: timm backbones stop at stride 32. Use model.levels=3, or model=yolov5n6.")
        self.arguments = {"classes": classes, "backbone": backbone, "width": width, "depth": depth, "levels": levels}
        self.strides = [8 << level for level in range(levels)]
        self.stride = self.strides[-1]
        widths = [scaled_width(channels, width) for channels in LEVEL_WIDTHS[levels]]
        features = CspDarknet(widths, width, depth) if backbone == OWN_BACKBONE else TimmFeatures(backbone)
        self.backbone = features
        self.neck = Neck(features.channels, widths, scaled_depth(3, depth))
        self.head = nn.ModuleList(nn.Conv2d(channels, ANCHORS_A_LEVEL * (5 + classes), 1) for channels in widths)
        shapes = torch.tensor([[2.0, 3.0], [4.0, 4.0], [6.0, 4.0]])
        self.register_buffer("anchors", torch.tensor(self.strides).view(-1, 1, 1) * shapes)
        for level, stride in enumerate(self.strides):
            bias = self.head_rows(level)[1]
            bias[:, 4] = math.log(8 * (stride / 640) ** 2)  # Expect about eight objects in 640 × 640 pixels.
            bias[:, 5:] = -math.log(classes)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Logits, [photos, rows, columns, anchors, 5 + classes] a level."""
        return self._logits(self.neck(self.backbone(x)))

    def head_maps(self, x: Tensor) -> list[Tensor]:
        """The logits as the head's convolutions give them, which is how they are exported."""
        return [predict(each) for predict, each in zip(self.head, self.neck(self.backbone(x)), strict=True)]

    def activations(self, images: Tensor) -> Activations:
        features = self.backbone(network_input(images))
        maps = self.neck(features)
        return Activations([*features, *maps], self._logits(maps))

    def _logits(self, maps: list[Tensor]) -> list[Tensor]:
        return [
            predict(each).permute(0, 2, 3, 1).unflatten(3, (ANCHORS_A_LEVEL, -1))
            for predict, each in zip(self.head, maps, strict=True)
        ]

    def loss(self, batch: Batch, settings: LossSettings) -> dict[str, Tensor]:
        return self.loss_of(self(network_input(batch.images)), batch, settings)

    def loss_of(self, levels: list[Tensor], batch: Batch, settings: LossSettings) -> dict[str, Tensor]:
        return yolo_loss(levels, batch, self.anchors, self.strides, settings)

    def detect(self, images: Tensor) -> list[Candidates]:
        levels = [level.float().cpu().numpy() for level in self(network_input(images))]
        anchors = self.anchors.cpu().numpy()
        return [decode_yolo(photo, anchors, self.strides) for photo in zip(*levels, strict=True)]

    def traced(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        features = [each.detach().requires_grad_() for each in self.backbone(network_input(images))]
        activated = torch.cat([level.flatten(0, 3) for level in self._logits(self.neck(features))]).sigmoid()
        return features, activated[:, 4:5] * activated[:, 5:]

    def head_rows(self, level: int) -> tuple[Tensor, Tensor]:
        """Views of a level's weights and biases, as [anchors, 5 + classes, …]."""
        weight, bias = (tensor.detach().unflatten(0, (ANCHORS_A_LEVEL, -1)) for tensor in self.head[level].parameters())
        return weight, bias

    def take_weights(self, other: DetectionNetwork, classes: dict[int, int]) -> None:
        assert isinstance(other, Yolo)
        self.backbone.load_state_dict(other.backbone.state_dict())
        self.neck.load_state_dict(other.neck.state_dict())
        self.anchors.copy_(other.anchors)
        ours, theirs = ([*range(5), *(5 + index for index in side)] for side in (classes, classes.values()))
        for level in range(len(self.strides)):
            for own, given in zip(self.head_rows(level), other.head_rows(level), strict=True):
                own[:, ours] = given[:, theirs]

    def architecture(self) -> dict[str, Any]:
        return {"family": "yolo", **self.arguments}
