"""What a sweep leaves for people: its table and its plots."""

from collections.abc import Sequence

import polars as pl
from matplotlib.figure import Figure

from kg_dist.config.parsing import spell
from kg_dist.store.files import durable
from kg_dist.store.sweep import SweepFolder, Trial
from kg_dist.tuning.spaces import Choices, Range, Space

_SYMBOLS = {"router.components": "K", "router.iterations": "T", "transparse.theta_min": "θ_min"}
_LOOKS = {"finished": ("o", "tab:blue"), "stopped": ("x", "tab:gray"), "unfinished": ("+", "tab:orange")}


def write_outputs(folder: SweepFolder, space: Space, trials: Sequence[Trial]) -> pl.DataFrame:
    """Returns the table, best trial first."""
    records = [
        {"trial": trial.number, **trial.options, "epochs": trial.epochs}
        | {"valid_mrr": None if trial.failure else trial.valid_mrr, "state": trial.state}
        | {"seconds": trial.seconds, "failure": trial.failure}
        for trial in trials
    ]
    table = pl.DataFrame(
        records,
        schema_overrides={"valid_mrr": pl.Float64, "failure": pl.String},
        infer_schema_length=None,
        strict=False,
    )
    table = table.sort("valid_mrr", descending=True, nulls_last=True, maintain_order=True)
    with durable(folder.table) as stream:
        table.write_parquet(stream)
    if measured := [trial for trial in trials if trial.curve and not trial.failure]:
        figures = {key: _over_option(key, among, measured) for key, among in space.searched.items()}
        for name, figure in (figures | {"trials": _over_time(measured)}).items():
            with durable(folder.plots / f"{name}.png") as stream:
                figure.savefig(stream, format="png", dpi=120)
    return table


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
