"""What a sweep leaves for people: its table and its plots."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl
from matplotlib.figure import Figure

from kg_dist.config.parsing import spell
from kg_dist.core.errors import Damaged
from kg_dist.store.files import durable, replacing
from kg_dist.store.sweep import SweepFolder, Trial
from kg_dist.tuning.spaces import Choices, Range, Space

_SYMBOLS = {"router.components": "K", "router.iterations": "T", "transparse.theta_min": "θ_min"}
_LOOKS = {"finished": ("o", "tab:blue"), "stopped": ("x", "tab:gray"), "unfinished": ("+", "tab:orange")}


def write_table(folder: SweepFolder, trials: Sequence[Trial]) -> pl.DataFrame:
    """The winner comes first, and the others by their embeddings."""
    model_mrrs, winner = folder.model_mrrs(), folder.noted("winner")
    records = [
        {"trial": trial.number, **trial.options, "epochs": trial.epochs}
        | {"selection_mrr": trial.selection_mrr if trial.has_result else None, "valid_mrr": _valid_mrr(folder, trial)}
        | {"model_mrr": model_mrrs.get(trial.number), "state": trial.state}
        | {"seconds": trial.seconds, "failure": trial.failure}
        for trial in trials
    ]
    types = dict.fromkeys(("selection_mrr", "valid_mrr", "model_mrr"), pl.Float64) | {"failure": pl.String}
    table = pl.DataFrame(records, schema_overrides=types, infer_schema_length=None, strict=False)
    order = [pl.col("trial").eq_missing(winner), "selection_mrr"]
    table = table.sort(order, descending=True, nulls_last=True, maintain_order=True)
    with replacing(folder.table) as stream:
        table.write_parquet(stream)
    return table


def _valid_mrr(folder: SweepFolder, trial: Trial) -> float | None:
    """At the trial's best epoch, with the test triples in the filter as papers have it. Nothing is chosen by it."""
    if trial.has_result:
        with suppress(Damaged):
            for line in reversed(folder.trial_run(trial.number).history()):
                if trial.selection_mrr == line.get("selection_mrr"):
                    return line["valid_mrr"]
    return None


def write_plots(folder: SweepFolder, space: Space, trials: Sequence[Trial]) -> None:
    if measured := [trial for trial in trials if trial.has_result]:
        figures = {key: _over_option(key, among, measured) for key, among in space.searched.items()}
        for name, figure in (figures | {"trials": _over_time(measured)}).items():
            with durable(folder.plots / f"{name}.png") as stream:
                figure.savefig(stream, format="png", dpi=120)


def _over_option(key: str, among: Choices | Range, trials: Sequence[Trial]) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    values = sorted({trial.options[key] for trial in trials}, key=lambda value: (value is not None, value))
    places = values if isinstance(among, Range) else list(range(len(values)))
    if isinstance(among, Choices):
        axes.set_xticks(places, [spell(value) for value in values], parse_math=False)
        best = [max(trial.curve[-1][1] for trial in trials if trial.options[key] == value) for value in values]
        axes.plot(places, best, color="tab:blue", alpha=0.4, label="best at each value")
    elif among.log:
        axes.set_xscale("log")
    for state, (marker, colour) in _LOOKS.items():
        if these := [trial for trial in trials if trial.state == state]:
            across = [places[values.index(trial.options[key])] for trial in these]
            axes.plot(across, [trial.curve[-1][1] for trial in these], marker, color=colour, label=state)
    axes.set(xlabel=f"{_SYMBOLS[key]} ({key})" if key in _SYMBOLS else key, ylabel="Validation MRR")
    axes.legend()
    return figure


def _over_time(trials: Sequence[Trial]) -> Figure:
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    for trial in trials:
        marker, colour = _LOOKS[trial.state]
        axes.plot(*zip(*trial.curve, strict=True), color=colour, marker=marker, markevery=[-1], linewidth=1)
    axes.set(xlabel="Share of training done", ylabel="Best validation MRR so far", xlim=(0, 1.03))
    return figure
