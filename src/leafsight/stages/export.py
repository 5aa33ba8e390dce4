"""Export a model as a bundle, and check it against what the model saw."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from leafsight.core.records import Photo
from leafsight.deploy.checking import Reference
from leafsight.deploy.exporting import Target, export_bundle
from leafsight.runtime.card import Card
from leafsight.stages.fitting import MODEL
from leafsight.stages.predict import read_evidence
from leafsight.stages.workspace import Workspace


def export(
    out: Path,
    work: Workspace,
    model: Path,
    card: Card,
    target: Target,
    learnt: Sequence[Photo],
    seen: Mapping[str, tuple[Sequence[Photo], Path]],
) -> None:
    """`seen` has each role's photos, and the folder of the source's predictions on them."""
    references = {role: Reference(photos, *read_evidence(folder)) for role, (photos, folder) in seen.items()}
    export_bundle(out / MODEL, model, card, target, learnt, references, work.photos)
