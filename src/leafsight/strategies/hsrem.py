"""baseline → mine → hsm → select → hsrem"""

from dataclasses import replace

from leafsight.methods.selection import kept
from leafsight.stages.workspace import Part
from leafsight.strategies.candidates import Outcome, best, judge
from leafsight.strategies.hsm import hsm
from leafsight.strategies.run import Run


def hsrem(run: Run, selector: Part | None = None) -> Outcome:
    baseline, mined = hsm(run).models
    hard = run.mined["mine"]
    drops, selections = run.select("select", mined.folder, baseline.recalls, selector)
    tried = []
    for selection in selections:
        name = "hsrem" if len(selections) == 1 else f"hsrem θ={selection.theta:.4g}"
        chosen = kept(hard, selection)
        run.note_selection(name, hard, chosen, drops, selection.theta)
        tried.append(judge(run, name, run.train(name, chosen)))
    winner = [replace(best(tried), name="hsrem")] if len(tried) > 1 else []
    return Outcome([baseline, mined, *tried, *winner])
