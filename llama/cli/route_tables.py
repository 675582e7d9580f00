"""What `llama routes analyze` prints."""

from collections.abc import Mapping, Sequence
from textwrap import indent

from llama.cli.tables import table
from llama.tools.routes.analysis import Analysis, Outcome


def tables(analysis: Analysis) -> str:
    heading = (
        f"{analysis.model}: {analysis.n_layers} layers use {analysis.n_used} of {analysis.n_experts} experts."
        f" {analysis.n_decoded_tokens} tokens were decoded, after {analysis.n_prompt_tokens} of prompts.\n"
    )
    sections = [
        heading,
        _popularity(analysis),
        _reuse(analysis),
        _table(
            f"Predictors, each with {analysis.n_used} guesses at a token's experts",
            [{"predictor": name, "right %": _percent(share)} for name, share in analysis.predictors.items()],
        ),
        _table("Caches", [_row(outcome, {"policy": outcome.policy}) for outcome in analysis.policies]),
        _table(
            f"Speculation, with the policy {analysis.cache.policy}",
            [
                _row(each, {"guesses": each.n_guesses, "used": f"{each.experts_used:.1f}"})
                for each in analysis.speculation
            ],
        ),
    ]
    if machine := analysis.machine:
        sections.append(
            f"* Tokens/s are predicted, not measured: for a card at {machine.card / 1e9:g} GB/s, a host at"
            f" {machine.host / 1e9:g}, a link at {machine.link / 1e9:g},\n"
            f"  and guesses that hold {analysis.acceptance:.0%} of the time."
            ' "By layers" gives the same room to whole layers of experts.\n'
        )
    return "\n".join(filter(None, sections))


def _popularity(analysis: Analysis) -> str:
    popularity = analysis.popularity
    sizes = sorted({1, *(outcome.n_slots for outcome in analysis.policies)} - {0})
    return _table(
        f"Popularity: {min(popularity.entropy):.2f} to {max(popularity.entropy):.2f} bits of entropy in a layer,"
        f" and {popularity.n_unused} experts never used",
        [
            {"top": n, "choices %": _percent(popularity.top(n)), "if even %": _percent(n / analysis.n_experts)}
            for n in sizes
        ],
    )


def _reuse(analysis: Analysis) -> str:
    return _table(
        "Overlap with the token K back, and retention by the last K",
        [
            {
                "K": each.depth,
                "overlap %": _percent(each.overlap),
                "retention %": _percent(each.retention),
                "experts held": f"{each.held:.1f}",
            }
            for each in analysis.reuse
        ],
    )


def _row(outcome: Outcome, own: Mapping[str, object]) -> dict[str, object]:
    row = {"slots": outcome.n_slots, "MB": f"{outcome.n_bytes / 1e6:.1f}", **own, "hits %": _percent(outcome.hit_rate)}
    row |= {"promotions/step": f"{outcome.promotions:.2f}", "MB/step": f"{outcome.promoted_bytes / 1e6:.2f}"}
    if outcome.predicted_tokens_per_second is not None:
        row["tokens/s*"] = f"{outcome.predicted_tokens_per_second:.1f}"
        row["by layers*"] = f"{outcome.predicted_without_cache:.1f}"
    return row


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def _table(title: str, rows: Sequence[Mapping[str, object]]) -> str:
    if not rows:
        return ""
    texts = [{column: str(cell) for column, cell in row.items()} for row in rows]
    return f"{title}\n" + indent(table(texts, left=[]), "  ")
