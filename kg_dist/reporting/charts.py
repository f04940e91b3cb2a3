"""The report's charts. They hold numbers only, so no label can become markup in them."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kg_dist.inference.loaded import LoadedModel

_MOST_DRAWN_POINTS = 1000
_SIZE = (4.6, 2.9)


def learning_curve(history: list[dict[str, Any]], key: str, title: str, kept_epoch: int) -> str | None:
    if not (points := [(record["epoch"], record[key]) for record in history if key in record]):
        return None
    axes = Figure(_SIZE).subplots()
    axes.plot(*zip(*points, strict=True), marker="." if len(points) < 60 else None)
    axes.axvline(kept_epoch, color="gray", linestyle=":", label="kept epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Epoch", ylabel=title)
    return _as_address(axes)


def stages(result: dict[str, Any]) -> str:
    """result: one split's figures. Bars of the MRR, with its interval where that is known."""
    by_stage, whole = result["by_stage"], result["filtered"]
    bars = {"Popularity": {"mrr": whole["popularity_mrr"]}}
    if by_stage["rules"]:
        alone = {"Repeating the past": result.get("repeating_the_past"), "Rules alone": by_stage["rules"]}
        bars |= {name: each for name, each in (alone | {"Embedding alone": by_stage["embedding"]}).items() if each}
    bars["Whole model"] = whole
    axes = Figure((7, 0.7 + 0.4 * len(bars)), layout="constrained").subplots()
    for name, figures in bars.items():
        mrr, (low, high) = figures["mrr"], (figures.get(key, figures["mrr"]) for key in ("mrr_low", "mrr_high"))
        colour = "tab:blue" if figures is whole else "#aab4c2"
        drawn = axes.barh(name, mrr, xerr=[[mrr - low], [high - mrr]], color=colour, ecolor="#1c2430")
        axes.bar_label(drawn, [f"{mrr:.3f}"], padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set(xlabel="Filtered MRR")
    return _as_address(axes)


def sparsity_by_size(model: LoadedModel) -> str | None:
    """The zeros that the model's matrices have. None if it has no sparse ones."""
    scorer, sizes = model.link_model.scorer, model.graph.relation_counts()[:, 0]
    points: dict[str, list[tuple[int, float]]] = {}
    for relation in np.argsort(-sizes)[:: 1 + len(sizes) // _MOST_DRAWN_POINTS].tolist():
        for matrix in scorer.describe_matrices(relation):
            zeros = 1 - matrix["non_zeros"] / model.config.model.dim**2
            points.setdefault(matrix["side"], []).append((max(1, sizes[relation]), zeros))
    if not points:
        return None
    axes = Figure(_SIZE).subplots()
    for side, own in points.items():
        axes.plot(*np.transpose(own), ".", alpha=0.6, label="both sides" if side == "both" else f"{side} side")
    axes.set(xscale="log", xlabel="Pairs of the relation in train", ylabel="Fraction of zeros")
    return _as_address(axes)


def _as_address(axes: Any) -> str:
    if not axes.figure.get_layout_engine():
        axes.legend(frameon=False)
        axes.figure.subplots_adjust(left=0.17, right=0.97, bottom=0.18, top=0.96)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
