"""baseline → (mine → continue → select) × rounds → fit the rule"""

from dataclasses import replace

from leafsight.core.settings import ClassifierSettings
from leafsight.methods.mining import HardSample, merged
from leafsight.methods.selection import kept
from leafsight.stages.workspace import Part
from leafsight.strategies.candidates import Outcome, best, judge
from leafsight.strategies.classifier import classifier
from leafsight.strategies.run import Run


def auto(run: Run, selector: Part | None = None) -> Outcome:
    if isinstance(run.settings.model, ClassifierSettings):
        return classifier(run)
    settings = run.settings.auto
    baseline = judge(run, "baseline", run.train("baseline"))
    models = [baseline.folder]
    hard: list[HardSample] = []
    for number in range(1, settings.rounds + 1) if run.data.healthy else ():
        name = f"round {number}"
        hard = chosen = merged(hard, run.mine("mine" if number == 1 else f"mine for {name}", models[-1]))
        if not hard:
            break
        if number > 1:  # The last round has shown what hard samples cost each disease.
            drops, selections = run.select(f"select for {name}", models[-1], baseline.recalls, selector)
            chosen = kept(hard, selections[0])
            run.note_selection(name, hard, chosen, drops, selections[0].theta)
        models.append(run.train(name, chosen, run.continuing(models[-1], settings, settings.rounds)))
    ruled = best([judge(run, "auto", model, fitted=True, scales=settings.scales) for model in models])
    return Outcome([baseline, replace(judge(run, "auto", ruled.folder), name="auto without its rule"), ruled])
