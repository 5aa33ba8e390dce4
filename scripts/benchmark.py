"""Every command beside Ultralytics, in alternating runs on the CPU.

    python -m venv peer && peer/bin/pip install ultralytics onnx onnxslim onnxruntime
    python scripts/benchmark.py DATASET --peer peer/bin/python --work FOLDER [--cases NAME...]

DATASET is in YOLO's layout, with images/train, images/val and healthy/. Its copies, the generated inputs and both
sides' models are made once, in FOLDER. It prints a Markdown table: see docs/benchmarks.md.
"""

import argparse
import os
from pathlib import Path
from statistics import median

from benchmarking.bench import Bench, Figure
from benchmarking.cases import CASES, Sides


def compare(title: str, sides: Sides, rounds: int) -> None:
    """Each ratio is of one round's times, against the last side."""
    runs = [{name: side() for name, side in sides.items()} for _ in range(rounds)]
    *own, rival = sides
    for name in own:
        for figure in runs[0][name].seconds:
            label = ", ".join(filter(None, (title, name, figure)))
            cells = [_cell([run[side] for run in runs], figure) for side in (name, rival)]
            ratios = [run[rival].seconds[figure] / run[name].seconds[figure] for run in runs if cells[1]]
            ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else ""
            print("|", " | ".join([label, *cells, ratio]), "|", flush=True)


def _cell(runs: list[Figure], figure: str) -> str:
    if figure not in runs[0].seconds:
        return ""
    seconds, peak = median(run.seconds[figure] for run in runs), max(run.peak_mb for run in runs)
    return (f"{seconds:.3g} s" if seconds >= 0.2 else f"{1000 * seconds:.3g} ms") + f", {peak:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=lambda path: Path(path).resolve())
    parser.add_argument("--peer", required=True, type=os.path.abspath, help="a Python that has ultralytics")
    parser.add_argument("--work", required=True, type=lambda path: Path(path).resolve())
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--model", type=lambda path: Path(path).resolve(), help="also diagnose with this one")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.dataset, options.work, Path(options.peer), options.model)
    print("| Work | leafsight | Rival | Times as fast |\n| --- | --- | --- | --- |")
    for case in options.cases:
        for title, sides in CASES[case](bench):
            compare(title, sides, options.rounds)


if __name__ == "__main__":
    main()
