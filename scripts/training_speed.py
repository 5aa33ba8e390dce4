"""YOLOv5n training speed beside Ultralytics' `yolov5n.yaml`, in alternating runs on the CPU.

    python scripts/training_speed.py DATASET --peer PEER_ENVIRONMENT/bin/python

DATASET is a folder in YOLO's layout. Both sides get every core and photos in memory. The figure is training photos
a second, with loading and augmentation, without validation or the first epoch.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PEER = """
import json, os, sys, time, torch
from ultralytics import YOLO
data, out, size, batch, epochs = sys.argv[1:]
model, speeds, clock = YOLO("yolov5n.yaml"), [], {}
def start(trainer):
    torch.set_num_threads(os.cpu_count())
    clock["start"] = time.perf_counter()
def end(trainer):
    speeds.append(len(trainer.train_loader.dataset) / (time.perf_counter() - clock["start"]))
    json.dump(speeds, open(out + "/speeds.json", "w"))
model.add_callback("on_train_epoch_start", start)
model.add_callback("on_train_epoch_end", end)
model.train(data=data, imgsz=int(size), batch=int(batch), epochs=int(epochs), cache="ram", device="cpu",
            close_mosaic=0, val=False, plots=False, project=out)
"""


def ours(options: argparse.Namespace, scratch: Path) -> list[float]:
    settings = {
        "data.path": options.dataset,
        "data.image_size": options.size,
        "data.batch_size": options.batch,
        "trainer.max_epochs": options.epochs,
        "cache_dir": scratch / "cache",
        "hydra.run.dir": scratch,
    }
    fixed = ["strategy=baseline", "model=yolov5n", "model.weights=none", "trainer.accelerator=cpu"]
    overrides = [f"{key}={value}" for key, value in settings.items()]
    subprocess.run([sys.executable, "-m", "leafsight", "train", *fixed, *overrides], check=True, capture_output=True)
    epochs = json.loads((scratch / "summary.json").read_text())["trainings"]["baseline"]["epochs"]
    return [epoch["photos_a_second"] for epoch in epochs]


def peer(options: argparse.Namespace, scratch: Path) -> list[float]:
    data = shutil.copytree(options.dataset, scratch / "data") / "data.yaml"  # It writes into the dataset.
    command = [options.peer, "-c", PEER, *map(str, (data, scratch, options.size, options.batch, options.epochs))]
    environment = os.environ | {"YOLO_OFFLINE": "true", "OMP_NUM_THREADS": str(os.cpu_count())}
    subprocess.run(command, check=True, capture_output=True, cwd=scratch, env=environment)
    return json.loads((scratch / "speeds.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--peer", required=True, type=os.path.abspath, help="a Python that has ultralytics")
    for name, default in (("size", 320), ("batch", 16), ("epochs", 3), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    ratios = []
    for _ in range(options.rounds):
        speeds = []
        for side in (ours, peer):
            with tempfile.TemporaryDirectory() as scratch:
                speeds.append(statistics.median(side(options, Path(scratch))[1:]))
        ratios.append(speeds[0] / speeds[1])
        print(f"leafsight {speeds[0]:.1f}, Ultralytics {speeds[1]:.1f} photos/s: {ratios[-1]:.2f}×", flush=True)
    print(f"median {statistics.median(ratios):.2f}×")


if __name__ == "__main__":
    main()
