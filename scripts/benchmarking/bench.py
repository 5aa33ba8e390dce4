"""Running either side in a process of its own, with every core."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryFile

from benchmarking import inputs

SIZE, LEARNING_EPOCHS = 320, 10
_HERE = Path(__file__).parent
_ENVIRONMENT = {
    "OMP_NUM_THREADS": str(os.cpu_count()),
    "PYTHONPATH": os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(_HERE.parent)))),
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "CI": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Figure:
    seconds: dict[str, float]
    peak_mb: float


@dataclass(frozen=True)
class Bench:
    dataset: Path
    work: Path
    python: Path  # The peer's.
    other_model: Path | None

    def run(self, *command: object, codes: tuple[int, ...] = (0,), own_clock: bool = False) -> Figure:
        """With `own_clock`, the seconds are those that it prints last."""
        with TemporaryFile("w+") as out:
            started, environment = time.perf_counter(), os.environ | _ENVIRONMENT
            process = subprocess.Popen(map(str, command), cwd=self.work, env=environment, stdout=out, stderr=out)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
            out.seek(0)
            said = out.read()
        if process.returncode not in codes:
            sys.exit(f"{command} failed:\n{said[-3000:]}")
        return Figure({"": float(said.split()[-1]) if own_clock else seconds}, usage.ru_maxrss * 1024 / 1e6)

    def command(self, *arguments: object, **options) -> Figure:
        return self.run(sys.executable, "-m", "leafsight", *arguments, **options)

    def ours(self, *arguments: object) -> Figure:
        return self.run(sys.executable, "-m", "benchmarking.ours", *arguments, own_clock=True)

    def peer(self, *arguments: object, **options) -> Figure:
        return self.run(self.python, _HERE / "peer.py", *arguments, **options)

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir()
        return self.work / name

    def train(self, data: Path, size: int, epochs: int, out: Path, *overrides: str) -> Figure:
        settings = {
            "strategy": "baseline",
            "model": "yolov5n",
            "model.weights": "none",
            "trainer.accelerator": "cpu",
            "trainer.max_epochs": epochs,
            "data.path": data,
            "data.image_size": size,
            "data.batch_size": 16,
            "cache_dir": out / "cache",
            "hydra.run.dir": out,
            "+callbacks.clock": f"{{_target_:benchmarking.ours.Clock,path:'{out / 'epochs.jsonl'}'}}",
        }
        return self.command("train", *(f"{key}={value}" for key, value in settings.items()), *overrides)

    def train_peer(self, data: Path, size: int, epochs: int, out: Path) -> Figure:
        return self.peer("training", data / "data.yaml", out, size, epochs, epochs == LEARNING_EPOCHS)

    def made(self, name: str, make, *arguments: object, **options: object) -> Path:
        return inputs.once(self.work / name, partial(make, *arguments, **options))

    @cached_property
    def boxed(self) -> Path:
        return self.made("boxed", inputs.boxed, self.dataset)

    @cached_property
    def large_photos(self) -> Path:
        return self.made("12 megapixels", inputs.twelve_megapixels, self.dataset / "healthy")

    @cached_property
    def learnt(self) -> tuple[Path, Path]:
        """Each side's YOLOv5n from scratch, so that both have boxes to suppress."""

        def learn(train, out: Path) -> None:
            started = time.time()
            peak = train(self.boxed, SIZE, LEARNING_EPOCHS, out).peak_mb
            (out / "start.json").write_text(json.dumps([started, peak]))

        return self.made("learnt", learn, self.train), self.made("learnt-peer", learn, self.train_peer)

    @property
    def models(self) -> tuple[Path, Path]:
        return self.learnt[0] / "model", self.learnt[1] / "train/weights/last.pt"


def epochs_of(run: Path) -> list[dict[str, float]]:
    return list(map(json.loads, (run / "epochs.jsonl").read_text().splitlines()))
