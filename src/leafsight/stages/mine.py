"""Mine a detector's false alarms on healthy photos."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from leafsight.core.files import read_json, write_json
from leafsight.core.records import Photo
from leafsight.methods.mining import HardSample
from leafsight.stages.watching import predict_with
from leafsight.stages.workspace import Part, Workspace

SAMPLES = "hard_samples.json"


def mine(out: Path, work: Workspace, model: Path, healthy: Sequence[Photo], miner: Part) -> None:
    callback = miner.build()
    predict_with(callback, work, model, healthy)
    write_json(out / SAMPLES, [asdict(sample) for sample in callback.samples])


def read_samples(folder: Path) -> list[HardSample]:
    return [HardSample(**sample) for sample in read_json(folder / SAMPLES)]
