"""The table and the chart of compare.py's results."""

import io
from statistics import median, mode

from engines import OURS
from harness import markdown_table

BEGIN, END = "<!-- comparison -->", "<!-- /comparison -->"
CHART = "speed.svg"


def best_peer(rates):
    return max(rate for name, rate in rates.items() if name != OURS)


def ratios(row):
    """For each round, to the peer that was fastest in it."""
    return [rates[OURS] / best_peer(rates) for rates in row["rounds"]]


def by_file(results):
    files = [row["file"] for row in results["rows"]]
    return sorted(results["rows"], key=lambda row: files.index(row["file"]))


def engine_names(results):
    return list(dict.fromkeys(name for row in results["rows"] for name in row["rounds"][0]))


def table(results):
    rows = by_file(results)
    names = engine_names(results)

    def rate(row, name):
        rates = [rates[name] for rates in row["rounds"] if name in rates]
        return f"{median(rates):,.{0 if median(rates) >= 100 else 1}f}" if rates else ""

    cells = [
        [
            "" if i and row["file"] == rows[i - 1]["file"] else row["file"],
            row["test"],
            *(rate(row, name) for name in names),
            f"**{median(ratios(row)):.2f}**",
            f"{min(ratios(row)):.2f} to {max(ratios(row)):.2f}",
            f"{median(row['bandwidth_shares']):.0%}" if row["bandwidth_shares"] else "",
        ]
        for i, row in enumerate(rows)
    ]
    caption = f"Tokens a second, with {results['threads']} threads of {results['cpu']}."
    return f"{caption}\n\n{markdown_table(['File', 'Test', *names, 'Ratio', 'Range', 'Bandwidth'], cells)}"


def draw_bars(axes, rows, colour):
    # The test that most files share goes without saying.
    usual = mode(row["test"] for row in rows)
    labels = [row["file"] if row["test"] == usual else f"{row['file']}: {row['test']}" for row in rows]
    middles = [median(ratios(row)) for row in rows]
    axes.barh(range(len(rows)), middles, color=colour, tick_label=labels)
    for i, row in enumerate(rows):
        axes.plot([min(ratios(row)), max(ratios(row))], [i, i], color="black", linewidth=1)
        axes.text(0.04, i, f"{middles[i]:.2f}", color="white", fontsize=8, fontweight="bold", va="center")
    axes.axvline(1, color="black", linestyle=":", linewidth=1)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(usual, fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def chart(results):
    import matplotlib as mpl
    from matplotlib.figure import Figure

    colours = {"Prefill": "#1f6feb", "Decode": "#c96a00"}
    panels = {kind: [row for row in by_file(results) if row["test"].startswith(kind)] for kind in colours}
    panels = {kind: rows for kind, rows in panels.items() if rows}
    figure = Figure(figsize=(5 * len(panels), 0.8 + 0.18 * max(map(len, panels.values()))), layout="constrained")
    for axes, (kind, rows) in zip(figure.subplots(ncols=len(panels), squeeze=False)[0], panels.items(), strict=True):
        draw_bars(axes, rows, colours[kind])
    peers = ", ".join(name for name in engine_names(results) if name != OURS)
    machine = f"{results['threads']} threads of {results['cpu']}"
    figure.suptitle(f"Speed over that of the fastest peer ({peers}): median and range, on {machine}", fontsize=10)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": CHART}):  # Small, and the same for the same results.
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()


def replace_file(path, text):
    staged = path.with_name(f"{path.name}.partial")
    staged.write_text(text, "utf-8")
    staged.replace(path)


def has_place(page):
    return END in page.read_text("utf-8").partition(BEGIN)[2]


def write_into(page, results):
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    replace_file(page.with_name(CHART), chart(results))
    picture = f"![The ratios of the table below]({CHART})"
    replace_file(page, f"{before}{BEGIN}\n{picture}\n\n{table(results)}\n{END}{rest.partition(END)[2]}")
