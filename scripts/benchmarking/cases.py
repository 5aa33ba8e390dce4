"""What is compared. A case yields titles, each with its sides by name. The last side is the rival."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarking import inputs
from benchmarking.bench import SIZE, Bench, Figure, epochs_of
from leafsight.data.demo import write_demo

Sides = dict[str, Callable[[], Figure]]
Cases = Iterator[tuple[str, Sides]]
_BEST_BATCH = {"small": 16, "large": 1}  # The peer's.


def start(bench: Bench) -> Cases:
    yolo = partial(bench.run, bench.python.with_name("yolo"))
    helps = {"--help": partial(bench.command, "--help"), "train --help": partial(bench.command, "train", "--help")}
    yield "Start", helps | {"peer": partial(yolo, "help")}
    wrong = partial(bench.command, "train", "data.image_sise=1", codes=(2,))
    yield "Refusing a wrong override", {"": wrong, "peer": partial(yolo, "train", "imgsize=1", codes=(1,))}


def _epochs(bench: Bench, data: Path, size: int, **variants: tuple[str, ...]) -> Sides:
    def second_epoch(train, *overrides: str) -> Figure:
        peak = train(data, size, 2, out := bench.fresh("scratch"), *overrides).peak_mb
        return Figure({"": epochs_of(out)[1]["training"]}, peak)

    own = {name: partial(second_epoch, bench.train, *each) for name, each in variants.items()}
    return own | {"peer": partial(second_epoch, bench.train_peer)}


def epoch(bench: Bench) -> Cases:
    data = bench.made("320 photos", inputs.boxed, bench.dataset, most=320)
    yield f"An epoch of 320 photos at {SIZE} px", _epochs(bench, data, SIZE, auto=(), float32=("trainer.precision=32",))


def other_epochs(bench: Bench) -> Cases:
    few, crowded = bench.made("64 photos", inputs.boxed, bench.dataset, most=64), _crowded(bench)
    yield "An epoch of 64 photos at 640 px", _epochs(bench, few, 640, auto=())
    yield "An epoch of 96 photos, 59 classes and 300 boxes each", _epochs(bench, crowded, SIZE, auto=())


def _crowded(bench: Bench) -> Path:
    return bench.made("crowded", inputs.crowded, bench.dataset)


def learning(bench: Bench) -> Cases:
    """One training a side, whatever the rounds: the one that made the other cases' models."""
    level = 5 * (min(max(each["map50"] for each in epochs_of(run)) for run in bench.learnt) // 5)

    def figures(run: Path) -> Figure:
        epochs, (started, peak) = epochs_of(run), json.loads((run / "start.json").read_text())
        reached = next(each["ended"] for each in epochs if each["map50"] >= level) - started
        parts = [part for part in ("training", "network", "validation") if part in epochs[0]]
        usual = {f"an epoch's {part}": median(each[part] for each in epochs) for part in parts}
        return Figure({f"to an mAP50 of {level:g}": reached, **usual}, peak)

    yield "From scratch", {"": partial(figures, bench.learnt[0]), "peer": partial(figures, bench.learnt[1])}


def _folders(bench: Bench) -> dict[str, tuple[Path, int]]:
    return {
        "the healthy photos": (bench.dataset / "healthy", _BEST_BATCH["small"]),
        "100 photos of 12 MP": (bench.large_photos, _BEST_BATCH["large"]),
    }


def _models(bench: Bench) -> dict[str, Path]:
    return {"": bench.models[0]} | ({"the other model": bench.other_model} if bench.other_model else {})


def diagnose(bench: Bench) -> Cases:
    for title, (source, batch) in {"one photo": (bench.large_photos / "0.jpg", 1), **_folders(bench)}.items():
        command = partial(bench.command, "diagnose", "--device", "cpu", "--csv", "diagnoses.csv")
        own = {name: partial(command, model, source) for name, model in _models(bench).items()}
        yield f"`diagnose`, {title}", own | {"peer": partial(bench.peer, "predict", bench.models[1], source, batch)}


def mining(bench: Bench) -> Cases:
    for title, (source, batch) in _folders(bench).items():
        peer = partial(bench.peer, "predict", bench.models[1], source, batch, own_clock=True)
        yield f"Mining {title}", {"": partial(bench.ours, "mining", bench.models[0], source), "peer": peer}


def api(bench: Bench) -> Cases:
    photos = bench.boxed / "images/val"
    own = {name: partial(bench.ours, "api", model, photos) for name, model in _models(bench).items()}
    yield "Python, a decoded photo", own | {"peer": partial(bench.peer, "api", bench.models[1], photos, own_clock=True)}


def evaluate(bench: Bench) -> Cases:
    (ours, theirs), data = bench.models, bench.boxed / "data.yaml"
    own = partial(bench.command, "evaluate", ours, data, "--device", "cpu")
    yield "`evaluate`", {"": own, "peer": partial(bench.peer, "evaluate", theirs, data)}


def export(bench: Bench) -> Cases:
    own = partial(bench.command, "export", bench.models[0], "--format", "onnx", "--out", "bundle")
    yield "`export` to ONNX", {"": own, "peer": partial(bench.peer, "export", bench.models[1])}


def tenfold(bench: Bench) -> Cases:
    """The peer has no audit and no report. Here the rival is ourselves, on ten times as many generated photos."""
    sets = {"": bench.made("demo", write_demo_of, 200), "tenfold": bench.made("demo-tenfold", write_demo_of, 2000)}
    works = {
        "`train`": lambda data: bench.train(data, 160, 1, bench.fresh(f"{data.name}-run")),
        "The report of a cached run": lambda data: bench.train(data, 160, 1, bench.work / f"{data.name}-run"),
        "`diagnose`": lambda data: bench.command("diagnose", bench.models[0], data / "images", "--csv", "out.csv"),
        "`evaluate`": lambda data: bench.command("evaluate", bench.work / "demo-run", data),
        "`audit`": lambda data: bench.command("audit", data, "--out", "audit", "--cache-dir", bench.fresh("scratch")),
    }
    for title, work in works.items():
        yield f"{title}, against ten times the photos", {name: partial(work, data) for name, data in sets.items()}


def write_demo_of(count: int, out: Path) -> None:
    write_demo(out, count)


CASES = {
    case.__name__: case
    for case in (start, epoch, other_epochs, learning, diagnose, mining, api, evaluate, export, tenfold)
}
