"""Draws an analysis. It needs matplotlib."""

import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from llama.tools.plot import check_can_plot, printable, save_figure
from llama.tools.routes.analysis import Analysis, Outcome
from llama.tools.routes.replays import POLICIES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_analysis(analysis: Analysis, path: str | os.PathLike[str]) -> None:
    """Write a PNG, SVG or PDF file, which appears whole or not at all."""
    check_can_plot(path)
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(13, 7.5), layout="constrained")
    figure.suptitle(f"{printable(analysis.model)}: {analysis.n_decoded_tokens:,} decoded tokens", parse_math=False)
    panels = _popularity, _reuse, _speculation, _hit_rates, _traffic, _speeds if analysis.machine else _predictors
    grid = figure.subplots(2, 3)
    for draw, axes in zip(panels, grid.flat, strict=True):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        draw(analysis, axes)
        axes.update_datalim([(0, 0)], updatex=False)  # So that the margin above is a share of the whole height.
        axes.autoscale(axis="y")
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.25)
    for axes in grid[0]:
        if axes.lines:
            axes.legend(fontsize="small", ncols=1 + len(axes.lines) // 5)
    # The policies' lines leave no room for a legend among them.
    lines, names = grid[1, 2 if analysis.machine else 0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside lower center", ncols=len(POLICIES) + 1, frameon=False)
    save_figure(figure, path)


def _popularity(analysis: Analysis, axes: "Axes") -> None:
    axes.plot([0, *itertools.accumulate(100 * share for share in analysis.popularity.by_rank)], label="measured")
    axes.plot([0, analysis.n_experts], [0, 100], ":", color="gray", label="even use")
    axes.set(title="Popularity", xlabel="A layer's most used experts", ylabel="Their share of its choices (%)")


def _reuse(analysis: Analysis, axes: "Axes") -> None:
    depths = [each.depth for each in analysis.reuse]
    axes.plot(depths, [100 * each.retention for each in analysis.reuse], "o-", label="any of the last K")
    axes.plot(depths, [100 * each.overlap for each in analysis.reuse], "s-", label="the token K back")
    axes.axhline(100 * analysis.predictors["chance"], linestyle=":", color="gray", label="one token, by chance")
    axes.set(title="Retention and overlap", xlabel="K, in tokens", ylabel="A token's experts also chosen by (%)")


def _speculation(analysis: Analysis, axes: "Axes") -> None:
    axes.set_prop_cycle(color=["purple", "brown", "hotpink", "olive", "teal", "black"])  # Not the policies' own.
    for n_slots, group in itertools.groupby(analysis.speculation, lambda outcome: outcome.n_slots):
        misses = {each.n_guesses: each.experts_used * (1 - each.hit_rate) for each in group}
        axes.plot(list(misses), list(misses.values()), "o-", label=f"{n_slots} slots")
    axes.set(title="Speculation", xlabel="Guesses in a step", ylabel="Misses for each layer and step")


def _hit_rates(analysis: Analysis, axes: "Axes") -> None:
    _by_size(analysis, axes, lambda outcome: 100 * outcome.hit_rate)
    axes.set(title="Hit rate", ylabel="Hits (%)")


def _traffic(analysis: Analysis, axes: "Axes") -> None:
    _by_size(analysis, axes, lambda outcome: outcome.promoted_bytes / 1e6)
    axes.set(title="Promotions", ylabel="MB copied for each step")


def _speeds(analysis: Analysis, axes: "Axes") -> None:
    _by_size(analysis, axes, lambda outcome: outcome.predicted_tokens_per_second or 0)
    plain = {outcome.n_slots: outcome.predicted_without_cache or 0 for outcome in analysis.policies}
    axes.plot(list(plain), list(plain.values()), "x:", color="gray", label="whole layers")
    axes.set(title="Predicted speed, not measured", ylabel="Tokens/s")


def _predictors(analysis: Analysis, axes: "Axes") -> None:
    places = range(len(analysis.predictors))
    axes.bar(places, [100 * share for share in analysis.predictors.values()])
    axes.set_xticks(places, list(analysis.predictors))
    axes.set(title="Predictors", ylabel="A token's experts named (%)")


def _by_size(analysis: Analysis, axes: "Axes", measure: Callable[[Outcome], float]) -> None:
    for policy, style in zip(POLICIES, ("o-", "s-", "^-", "D--"), strict=True):
        own = [outcome for outcome in analysis.policies if outcome.policy == policy]
        axes.plot([outcome.n_slots for outcome in own], list(map(measure, own)), style, label=policy)
    axes.set_xlabel(f"Slots for each layer, of {analysis.n_experts} experts")
