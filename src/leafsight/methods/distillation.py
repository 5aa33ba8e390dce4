"""The soft loss: how far a student's outputs and features are from its teacher's."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import kl_div

from leafsight.core.settings import SoftLossSettings
from leafsight.nets.yolo import Activations

_RIDGE = 1e-2


def soft_loss(student: Activations, teacher: Activations, settings: SoftLossSettings) -> dict[str, Tensor]:
    """Places count by the teacher's objectness: it has no opinion on the class or the box of plain background."""
    ours, theirs = (torch.cat([level.flatten(1, 3) for level in each.levels], 1).float() for each in (student, teacher))
    temperature = settings.temperature
    attention = _attention(theirs)
    divergence = softmax_divergence if settings.form == "softmax" else sigmoid_divergence
    parts = {"classes": (attention * divergence(ours[..., 5:], theirs[..., 5:], temperature)).sum()}
    if settings.objectness:
        # Its own false boxes count too.
        either = (attention + _attention(ours.detach())) / 2
        parts["objectness"] = (either * sigmoid_divergence(ours[..., 4:5], theirs[..., 4:5], temperature)).sum()
    if settings.boxes:
        parts["boxes"] = (attention * (ours[..., :4].sigmoid() - theirs[..., :4].sigmoid()).abs().sum(-1)).sum()
    if settings.features:
        misses = [unexplained(*pair) for pair in zip(student.features, teacher.features, strict=True)]
        parts["features"] = len(ours) * torch.stack(misses).mean()
    return {f"soft_{name}": getattr(settings, name) * value for name, value in parts.items()}


def _attention(logits: Tensor) -> Tensor:
    """Adds up to one in each photo, as a diagnosis is drawn from each photo's strongest places however faint."""
    objectness = logits[..., 4].sigmoid()
    return objectness / objectness.sum(1, keepdim=True).clamp(min=1e-6)


def sigmoid_divergence(ours: Tensor, theirs: Tensor, temperature: float) -> Tensor:
    """Each class on its own, as the detector scores them. The factor T² keeps the gradient's size (Hinton et al.)."""
    wanted = (theirs / temperature).sigmoid()
    ours_cost, least = (cross_entropy(each / temperature, wanted, reduction="none") for each in (ours, theirs))
    return temperature**2 * (ours_cost - least).sum(-1)


def softmax_divergence(ours: Tensor, theirs: Tensor, temperature: float) -> Tensor:
    """The paper's form, less the teacher's entropy, which has no gradient."""
    given, wanted = ((each / temperature).log_softmax(-1) for each in (ours, theirs))
    return temperature**2 * kl_div(given, wanted, reduction="none", log_target=True).sum(-1)


def unexplained(ours: Tensor, theirs: Tensor) -> Tensor:
    """The share of the teacher's variance that no linear map of the student's channels gives.

    The map is solved for each batch, so there is no adapter to train, and any two widths compare.
    """
    with torch.autocast(ours.device.type, enabled=False):
        x, y = (each.permute(0, 2, 3, 1).flatten(0, 2).float() for each in (ours, theirs))
        x, y = x - x.mean(0), y - y.mean(0)
        with torch.no_grad():
            gram = x.T @ x
            gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
            mapping = torch.linalg.solve_ex(gram, x.T @ y).result
        return (x @ mapping - y).square().mean() / y.square().mean().clamp(min=1e-12)
