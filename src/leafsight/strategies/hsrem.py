"""baseline → mine → hsm → select → hsrem"""

from dataclasses import replace

from leafsight.strategies.candidates import Outcome, best, judge
from leafsight.strategies.hsm import hsm
from leafsight.strategies.run import Run


def hsrem(run: Run) -> Outcome:
    baseline, mined = hsm(run).models
    choices = run.select("hsrem", run.mined["mine"], mined.folder, baseline.recalls)
    tried = [judge(run, name, run.train(name, chosen)) for name, chosen in choices.items()]
    winner = [replace(best(tried), name="hsrem")] if len(tried) > 1 else []
    return Outcome([baseline, mined, *tried, *winner])
