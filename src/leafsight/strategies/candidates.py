"""Models with their decision rules, as strategies compare them on `select`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from leafsight.core.boxes import Array, Boxes
from leafsight.core.records import Photo
from leafsight.methods.rule_fitting import cross_fit
from leafsight.metrics.diagnosis import macro_f1, recalls
from leafsight.metrics.scoring import Answers, truth_of
from leafsight.runtime.card import Card
from leafsight.runtime.rule import Rule
from leafsight.stages.predict import predict, read_evidence
from leafsight.strategies.run import Run


@dataclass(frozen=True)
class Candidate:
    name: str
    folder: Path
    card: Card  # With the rule and the scales that it would be published with.
    on_select: Answers  # Out of fold, where the rule was fitted.

    @property
    def score(self) -> float:
        return macro_f1(self.on_select.matrix())

    @property
    def recalls(self) -> dict[str, float]:
        return recalls(self.on_select.matrix(), self.card.classes.diagnoses)


@dataclass(frozen=True)
class Outcome:
    """What a strategy returns. The first model is the reference that the others are compared with."""

    models: Sequence[Candidate]
    rivals: Sequence[tuple[str, dict[str, Answers]]] = ()  # Scored by role, but with no model to publish.
    published: Candidate | None = None  # None: the best on `select`.


def best(candidates: Sequence[Candidate]) -> Candidate:
    """A tie goes to the later model, which has seen more healthy photos."""
    return max(reversed(candidates), key=lambda candidate: candidate.score)


def evidence(
    run: Run, name: str, folder: Path, scales: tuple[float, ...], photos: Sequence[Photo]
) -> tuple[Array, list[Boxes]]:
    return read_evidence(run.cache.run(name, predict, run.work(), folder, scales, photos))


def judge(
    run: Run,
    name: str,
    folder: Path,
    fitted: bool = False,
    scales: tuple[float, ...] = (1.0,),
    photos: Sequence[Photo] | None = None,
) -> Candidate:
    """Score a model on `select`, calibrate its confidences there and, if asked, fit its rule."""
    photos, card = photos or run.data.select, Card.read(folder)
    scores, _ = evidence(run, f"evaluate {name} on select", folder, scales, photos)
    plain = Rule() if card.draws_boxes else Rule(threshold=0)
    rule, choice, confidence = cross_fit(plain, scores, truth_of(photos, card.classes), photos, fitted)
    answers = Answers(photos, card.classes, choice, confidence)
    return Candidate(name, folder, replace(card, rule=rule, scales=scales), answers)
