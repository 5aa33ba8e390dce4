"""Faster R-CNN (Ren et al., 2015) with a feature pyramid: torchvision's two stages, on a timm backbone."""

from types import SimpleNamespace
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from leafsight.core.settings import LossSettings
from leafsight.nets import torchvision_parts as parts
from leafsight.nets.backbones import TimmFeatures
from leafsight.nets.interface import Batch, DetectionNetwork, network_input, rows_of
from leafsight.runtime.detection import Candidates, require_finite

_LEVELS = ["0", "1", "2"]
_REGION_SIDE = 7


class FasterRcnn(DetectionNetwork):
    stride = parts.STRIDES[-1]

    @validate_call
    def __init__(
        self,
        classes: int,
        backbone: str,
        width: PositiveInt,
        anchor_scale: PositiveFloat,
        proposals: PositiveInt,
        regions: PositiveInt,
    ) -> None:
        super().__init__()
        self.backbone = features = TimmFeatures(backbone)
        self.pyramid = FeaturePyramidNetwork(features.channels, width, LastLevelMaxPool(), nn.BatchNorm2d)
        whole = FasterRCNN(
            SimpleNamespace(out_channels=width),
            rpn_anchor_generator=parts.anchor_generator(anchor_scale),
            rpn_pre_nms_top_n_train=2 * proposals,
            rpn_post_nms_top_n_train=2 * proposals,
            rpn_pre_nms_top_n_test=proposals,
            rpn_post_nms_top_n_test=proposals,
            box_roi_pool=MultiScaleRoIAlign(_LEVELS, _REGION_SIDE, sampling_ratio=2),
            box_head=TwoMLPHead(width * _REGION_SIDE**2, 4 * width),
            box_predictor=FastRCNNPredictor(4 * width, classes + 1),
            box_batch_size_per_image=regions,
        )
        self.rpn: Any = whole.rpn
        self.roi_heads: Any = whole.roi_heads
        self.rpn.head.register_forward_hook(_exact_and_finite)

    def forward(self, x: Tensor) -> list[Tensor]:
        return list(self._maps(self.backbone(x)).values())

    def _maps(self, features: list[Tensor]) -> dict[str, Tensor]:
        """In float32: anchors take the maps' type, and bfloat16 can't hold a pixel's place."""
        return {name: each.float() for name, each in self.pyramid(dict(zip(_LEVELS, features, strict=True))).items()}

    def loss(self, batch: Batch, settings: LossSettings) -> dict[str, Tensor]:
        images, targets = parts.image_list(batch.images), parts.targets_of(batch)
        maps = self._maps(self.backbone(network_input(batch.images)))
        proposals, first = self.rpn(images, maps, targets)
        _, second = self.roi_heads(maps, proposals, images.image_sizes, targets)
        return parts.over_photos(first | second, batch)

    def _predict(self, images: Tensor, features: list[Tensor]) -> tuple[list[Tensor], Tensor, Tensor]:
        """Each photo's proposals and, for all of them in a row, the classes' scores and the shifts of their boxes."""
        listed, maps, heads = parts.image_list(images), self._maps(features), self.roi_heads
        proposals, _ = self.rpn(listed, maps)
        logits, shifts = heads.box_predictor(heads.box_head(heads.box_roi_pool(maps, proposals, listed.image_sizes)))
        return proposals, parts.class_scores(logits), shifts.float().unflatten(1, (-1, 4))[:, 1:]

    def detect(self, images: Tensor) -> list[Candidates]:
        proposals, scores, shifts = self._predict(images, self.backbone(network_input(images)))
        likeliest = shifts[torch.arange(len(shifts)), scores.argmax(1)]  # A place has one box, whatever its class.
        xyxy = self.roi_heads.box_coder.decode_single(likeliest, torch.cat(proposals))
        counts = list(map(len, proposals))
        return list(map(parts.candidates, xyxy.split(counts), scores.split(counts)))

    def traced(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        features = [each.detach().requires_grad_() for each in self.backbone(network_input(images))]
        return features, self._predict(images, features)[1]

    def class_rows(self) -> list[Tensor]:
        predictor = self.roi_heads.box_predictor
        return rows_of([predictor.cls_score], 1, -1) + rows_of([predictor.bbox_pred], 1, -1, 4)


def _exact_and_finite(head: nn.Module, _: Any, outputs: tuple[list[Tensor], ...]) -> tuple[list[Tensor], ...]:
    """Torchvision drops proposals that are NaN, and a photo without any would read as healthy."""
    exact = tuple([level.float() for level in levels] for levels in outputs)
    if not head.training:
        require_finite(torch.stack([level.detach().sum() for levels in exact for level in levels]).cpu().numpy())
    return exact
