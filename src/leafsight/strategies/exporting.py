"""The stages that any strategy can end with: (quantisation-aware fine-tuning →) export."""

from dataclasses import dataclass, replace
from typing import Any

from leafsight.core.files import read_json
from leafsight.deploy.exporting import Target
from leafsight.deploy.packing import FIGURES
from leafsight.runtime.card import Card
from leafsight.stages.export import export
from leafsight.stages.fitting import MODEL
from leafsight.strategies.candidates import Candidate, judge, predictions
from leafsight.strategies.run import Run
from leafsight.strategies.schooling import School


@dataclass(frozen=True)
class Export:
    model: Candidate
    figures: dict[str, Any]


def export_all(run: Run, source: Candidate) -> list[Export]:
    settings, data = run.settings.export, run.data
    network = source.folder
    if settings.formats and settings.qat_epochs:
        network = School(run, source.folder).tune_for_int8(settings.qat_epochs)
    exports = []
    for format in dict.fromkeys(settings.formats):
        target = Target(format, settings.int8, settings.end_to_end and format == "onnx")
        seen = {
            role: (
                photos,
                predictions(run, f"evaluate {source.name} on {role}", source.folder, source.card.scales, photos),
            )
            for role, photos in (("val", data.val + data.val_healthy), ("select", data.select))
        }
        arguments = (network, source.card, target, data.train + data.healthy, seen)
        folder = run.cache.run(f"export {target.name}", export, run.work(), *arguments) / MODEL
        # Its rule is its source's, so on select it is scored as that was: by rules fitted without each photo.
        judged = judge(run, target.name, folder, bool(source.card.rule.fitted), source.card.scales)
        exports.append(Export(replace(judged, card=Card.read(folder)), read_json(folder / FIGURES)))
    return exports
