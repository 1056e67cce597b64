"""The table of figures, for a terminal and in a Markdown page. The page is their only store: the plot is drawn from it."""

import math
import re
from statistics import median

from . import plot
from .rows import Failure

HEADINGS = ("Row", "Work", "rdmx", "Peer", "Peer's figure", "Ratio", "Target")
MISSED = ": missed"
TABLE = re.compile(r"(?<=<!-- scripts/bench --write -->\n)(\|.*\n)*")


def spread(values, unit="", decimals=None):
    """The median, and after it the range if there is one."""
    middle = median(values)
    decimals = max(0, 2 - math.floor(math.log10(middle))) if decimals is None else decimals
    extent = f"({min(values):.{decimals}f}–{max(values):.{decimals}f})" if len(values) > 1 else ""
    return " ".join(filter(None, (f"{middle:.{decimals}f}", unit, extent)))


def cells(outcome):
    row = outcome.row
    return (row.name, row.work, spread(outcome.ours, row.unit), row.peer_name, spread(outcome.peer, row.unit),
            spread(outcome.ratios(), decimals=2), row.target() + (MISSED if outcome.missed() else ""))


def aligned(lines):
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def read(path):
    """The page's text, and where its table is."""
    text = path.read_text(encoding="utf-8")
    if not (table := TABLE.search(text)):
        raise Failure(f"{path} needs the line `<!-- scripts/bench --write -->` where the table goes")
    return text, table


def update(path, rows, outcomes):
    """Rows that were not measured keep their figures, and those that no longer exist are dropped."""
    text, table = read(path)
    lines = [re.split(r" *(?<!\\)\| *", line)[1:-1] for line in table[0].splitlines()]
    lines += [[cell.replace("|", r"\|") for cell in cells(outcome)] for outcome in outcomes]
    by_name = {line[0]: line for line in lines if len(line) == len(HEADINGS)}
    kept = [(row, by_name[row.name]) for row in rows if row.name in by_name]
    shown = [HEADINGS, ["---"] * len(HEADINGS), *(line for _, line in kept)]
    new_table = "".join(f"| {' | '.join(line)} |\n" for line in shown)
    path.write_text(text[:table.start()] + new_table + text[table.end():], encoding="utf-8")
    bars = [plot.Bar(row.name, [float(number) for number in re.findall(r"\d+\.\d+", line[-2])], row.least_ratio,
                     line[-1].endswith(MISSED)) for row, line in kept]
    path.with_suffix(".svg").write_text(plot.draw([bar for bar in bars if bar.ratios]), encoding="utf-8")
