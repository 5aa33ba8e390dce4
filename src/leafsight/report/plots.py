"""Line plots, as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_MOST_IN_A_LEGEND = 12


def line_plot(lines: Mapping[str, tuple[Sequence[float], Sequence[float]]], across: str, up: str) -> bytes:
    # Names stay text: no mathematics between dollar signs, and the browser's fonts for any script.
    with rc_context({"text.parse_math": False, "svg.fonttype": "none", "font.size": 11}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(4.6, 3.3), layout="constrained")
        axes = figure.subplots()
        drawn = [axes.plot(*line, marker="." if len(line[0]) < 20 else None)[0] for line in lines.values()]
        axes.set(xlabel=across, ylabel=up)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.25)
        if len(lines) <= _MOST_IN_A_LEGEND:
            axes.legend(drawn, list(lines), frameon=False, fontsize=9).set_in_layout(False)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
