"""The figures and sentences that the terminal and the page share."""

from typing import Any

Figures = dict[str, Any]


def points(value: float | None, interval: list[float] | None = None, signed: bool = False) -> str:
    if value is None:
        return "–"
    sign = "+" if signed else ""
    return f"{value:{sign}.1f}" + (f" ({interval[0]:{sign}.0f} to {interval[1]:{sign}.0f})" if interval else "")


def headline_role(summary: Figures) -> str:
    published = summary["models"][summary["published"]]
    return next(role for role in ("test", "select", "val") if role in published)


def answer(summary: Figures) -> list[str]:
    """Which model, how good, and how sure that is."""
    name, role = summary["published"], headline_role(summary)
    figures = summary["models"][name][role]
    low, high = figures["intervals"]["macro_f1"]
    unseen = " from unseen farms" if summary["data"]["unseen_farms"].get(role) else ""
    sentences = [
        f"The published model is “{name}”: {summary['published_because']}.",
        f"On {figures['photos']} {role} photos{unseen} its macro-F1 is {figures['macro_f1']:.1f} "
        f"(95% interval {low:.1f} to {high:.1f}, by {figures['intervals']['by']}).",
    ]
    if gain := figures.get("gain"):
        sentences.append(
            f"That is {gain['macro_f1']:+.1f} against “{summary['reference']}” "
            f"(paired interval {gain['interval'][0]:+.1f} to {gain['interval'][1]:+.1f})."
        )
    if missed := [name for name in summary["data"]["diseases"] if figures["recall"].get(name) == 0]:
        sentences.append(
            f"It never finds {', '.join(missed)}, so don't rely on its “healthy”: train on more, or longer."
        )
    if summary["reference"] == "teacher":
        before, after = (summary["models"][model]["val"] for model in ("teacher", name))
        sentences.append(
            f"On the old farms (val), mAP50 went from {before['boxes']['map50']:.1f} to {after['boxes']['map50']:.1f}, "
            f"and macro-F1 from {before['macro_f1']:.1f} to {after['macro_f1']:.1f}."
        )
    if figures["false_alarms"] is None:
        sentences.append(f"False alarms are unmeasured: {role} has no healthy photos.")
    if role != "test":
        sentences.append(f"There is no test set, and choices were made on {role}, so this figure is on the high side.")
    return sentences
