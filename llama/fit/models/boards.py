"""The public leaderboards, and how to read each."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any
from urllib.parse import urlencode

from llama.fit.models import web
from llama.fit.models.records import Table, is_figure

ARTIFICIAL_ANALYSIS = "https://artificialanalysis.ai/leaderboards/models"
LIVEBENCH = "https://raw.githubusercontent.com/LiveBench/new-livebench/HEAD"
AIDER = "https://raw.githubusercontent.com/Aider-AI/aider/HEAD/aider/website/_data/polyglot_leaderboard.yml"
DATASET_ROWS = "https://datasets-server.huggingface.co/rows"
ROWS_A_PAGE = 100  # The most that the server gives.
MAX_ROWS = 20_000

Row = tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class Board:
    title: str
    weight: float
    fetch: Callable[[], Table]
    is_frozen: bool = False


def _read(url: str) -> str:
    return web.read(web.mirrored(url))


def _artificial_analysis() -> Table:
    records = [record for record in _page_records(_read(ARTIFICIAL_ANALYSIS)) if record.get("isOpenWeights", True)]
    return Table.of_rows(ARTIFICIAL_ANALYSIS, list(map(analysis_row, records)))


def _page_records(page: str) -> list[dict[str, Any]]:
    """The page's scripts each push a piece of one text, whose lines are an id, a colon and mostly JSON."""
    records: list[dict[str, Any]] = []

    def keep(found: dict[str, Any]) -> dict[str, Any]:
        if "intelligenceIndex" in found and isinstance(found.get("name"), str):
            records.append(found)
        return found

    decoder = json.JSONDecoder()
    starts = re.finditer(r'self\.__next_f\.push\(\[1,\s*(?=")', page)
    for line in "".join(decoder.raw_decode(page, start.end())[0] for start in starts).split("\n"):
        if '"intelligenceIndex"' in line:
            with suppress(ValueError):
                json.loads(line.partition(":")[2], object_hook=keep)
    return records


def analysis_row(record: dict[str, Any]) -> Row:
    link = re.match(r"https://huggingface\.co/([\w.-]+/[\w.-]+)", str(record.get("huggingfaceUrl")))
    percentages = {"vision": record.get("mmmuPro"), "gpqa": record.get("gpqa")}
    figures = {measure: 100 * share for measure, share in percentages.items() if share and is_figure(share)}
    figures |= {"general": record.get("intelligenceIndex"), "coding": record.get("codingIndex")}
    return link[1] if link else record["name"], figures


def _livebench(age: int) -> Table:
    """Each release has new questions and drops the older models, so the one before it is still of use."""
    listed = re.search(r"RELEASES\s*=\s*\[([^][]*)\]", _read(f"{LIVEBENCH}/src/lib/constants.js"))
    releases = sorted(re.findall(r"\d{4}-\d\d-\d\d", listed[1] if listed else ""))
    release = releases[-1 - age].replace("-", "_")
    url = f"{LIVEBENCH}/public/table_{release}.csv"
    categories = json.loads(_read(f"{LIVEBENCH}/public/categories_{release}.json"))
    return Table.of_rows(url, livebench_rows(_read(url), categories))


def livebench_rows(table: str, categories: dict[str, list[str]]) -> list[Row]:
    rows: list[Row] = []
    for line in csv.DictReader(table.splitlines()):
        with suppress(ValueError, TypeError):  # A model that has not done every task has no average.
            means = {name: fmean(float(line[task]) for task in tasks) for name, tasks in categories.items()}
            coding = [mean for name, mean in means.items() if "Coding" in name]
            figures = {"coding": fmean(coding) if coding else None, "math": means.get("Mathematics")}
            rows.append((line["model"], figures | {"general": fmean(means.values())}))
    return rows


def _aider() -> Table:
    return Table.of_rows(AIDER, aider_rows(_read(AIDER)))


def aider_rows(text: str) -> list[Row]:
    """The file is a YAML list of flat records. Those with an editor are the work of two models."""
    rows: list[Row] = []
    for record in re.split(r"^- ", text, flags=re.MULTILINE):
        fields = dict(re.findall(r"^ *(\w+): *(.*)$", record, re.MULTILINE))
        with suppress(KeyError, ValueError):
            if "editor_model" not in fields:
                rows.append((fields["model"].strip("\"' \r"), {"coding": float(fields["pass_rate_2"])}))
    return rows


def _dataset_rows(dataset: str) -> Iterator[dict[str, Any]]:
    def page(offset: int) -> Any:
        query = {"dataset": dataset, "config": "default", "split": "train", "offset": offset, "length": ROWS_A_PAGE}
        return json.loads(_read(f"{DATASET_ROWS}?{urlencode(query)}"))

    first = page(0)
    if (n_rows := first["num_rows_total"]) > MAX_ROWS:
        raise ValueError(f"it has more than the limit of {MAX_ROWS} rows")
    rest = {offset: partial(page, offset) for offset in range(ROWS_A_PAGE, n_rows, ROWS_A_PAGE)}
    for reply in first, *web.gather(rest, seconds=120, n_threads=4).values():
        if isinstance(reply, Exception):
            raise reply
        yield from (entry["row"] for entry in reply["rows"])


def _dataset(dataset: str, name: str, **columns: str) -> Table:
    rows = [
        (row[name], {measure: row.get(column) for measure, column in columns.items()})
        for row in _dataset_rows(dataset)
        if isinstance(row.get(name), str)
    ]
    return Table.of_rows(f"https://huggingface.co/datasets/{dataset}", rows)


_arena = partial(_dataset, "mathewhe/chatbot-arena-elo", "Model", general="Arena Score")
_open_llm = partial(_dataset, "open-llm-leaderboard/contents", "fullname", general="Average ⬆️", math="MATH Lvl 5")

REFERENCE = "artificial-analysis"
BOARDS = {
    REFERENCE: Board("Artificial Analysis", 1, _artificial_analysis),
    "livebench": Board("LiveBench", 0.5, partial(_livebench, 0)),
    "livebench-before": Board("Earlier LiveBench", 0.25, partial(_livebench, 1)),
    "aider": Board("Aider", 0.5, _aider),
    "arena": Board("Arena", 0.1, _arena, is_frozen=True),
    "open-llm": Board("Open LLM Leaderboard", 0.1, _open_llm, is_frozen=True),
}
