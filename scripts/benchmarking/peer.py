"""Ultralytics' side, run by its own Python. It prints seconds as its last line, or writes a line for each epoch."""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

import cv2
import torch
from ultralytics import YOLO


def every_core(*_: object) -> None:
    torch.set_num_threads(os.cpu_count())  # By itself it leaves one idle.


def training(data: str, out: str, size: str, epochs: str, validating: str) -> None:
    model, marks = YOLO("yolov5n.yaml"), {}

    def record(trainer) -> None:
        if started := marks.pop("on_train_epoch_start", None):
            trained, now = marks["on_train_epoch_end"], time.time()
            seconds = {"training": trained - started, "validation": marks.get("on_val_end", now) - trained}
            with Path(out, "epochs.jsonl").open("a") as file:
                score = 100 * trainer.metrics["metrics/mAP50(B)"]
                print(json.dumps(seconds | {"map50": score, "ended": now}), file=file)

    for event in ("on_train_epoch_start", "on_train_epoch_end", "on_val_end"):
        model.add_callback(event, lambda _, event=event: marks.update({event: time.time()}))
    model.add_callback("on_train_epoch_start", every_core)
    model.add_callback("on_fit_epoch_end", record)
    settings = {"imgsz": int(size), "epochs": int(epochs), "val": validating == "True", "project": out}
    model.train(data=data, batch=16, cache="ram", device="cpu", close_mosaic=0, plots=False, **settings)


def _loaded(path: str) -> YOLO:
    model = YOLO(path)
    for event in ("on_predict_start", "on_val_start"):
        model.add_callback(event, every_core)
    return model


def predict(model: str, source: str, batch: str) -> float:
    started = time.perf_counter()
    for _ in _loaded(model).predict(source, device="cpu", batch=int(batch), stream=True, verbose=False):
        pass
    return time.perf_counter() - started


def evaluate(model: str, data: str) -> None:
    _loaded(model).val(data=data, device="cpu", plots=False, project=Path.cwd())


def export(model: str) -> None:
    YOLO(model).export(format="onnx", dynamic=True, device="cpu")


def api(model: str, folder: str) -> float:
    loaded, seconds = _loaded(model), []
    for photo in sorted(Path(folder).iterdir())[:100]:
        pixels, started = cv2.imread(str(photo)), time.perf_counter()
        loaded.predict(pixels, device="cpu", verbose=False)
        seconds.append(time.perf_counter() - started)
    return median(seconds)


if __name__ == "__main__":
    works = {work.__name__: work for work in (training, predict, evaluate, export, api)}
    print(works[sys.argv[1]](*sys.argv[2:]))
