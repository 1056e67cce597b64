"""What is measured. Each TOML file has one table for each row, and what stands above them is their default."""

import re
import tomllib
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase


class Failure(Exception):
    """Its text is for the user."""


@dataclass
class Row:
    name: str  # FILE/TABLE
    work: str  # What it does, in a few words.
    unit: str  # The figure is the number before this word in a command's output.
    better: str  # "lower" or "higher"
    ours: str  # A shell command. It runs in the project's root, with the built programs on its PATH.
    peer: str
    peer_name: str
    build: list = field(default_factory=list)  # The CMake targets that the commands need.
    guest: str = ""  # The options of scripts/guest, if the commands run there.
    exact: bool = False  # A count, which takes only one round.
    runs: int = 0  # How many rounds it takes, if the command takes turns with the peer itself and so needs few.
    ours_figure: str = ""  # A regular expression whose group is the figure, where `unit` does not find it.
    peer_figure: str = ""
    # The targets. A row with none is only reported.
    least_ratio: float | None = None  # Of how many times better rdmx is.
    most: float | None = None  # Of rdmx's figure.
    most_added: float | None = None  # Of rdmx's figure less the peer's.

    def figure(self, side, output):
        pattern = getattr(self, f"{side}_figure") or rf"(\S+) {re.escape(self.unit)}(?!\S)"
        match = re.search(pattern, output, re.MULTILINE)
        try:
            number = float(match[1]) if match else 0
        except (ValueError, IndexError):
            number = 0
        return number if 0 < number < float("inf") else None

    def rounds(self, asked):
        if self.exact:
            return 1
        return asked or self.runs or (3 if self.target() == "none" else 9)

    def target(self):
        forms = (("ratio ≥ {:g}", self.least_ratio), ("≤ {:g}", self.most), ("≤ {:g} more", self.most_added))
        return ", ".join(form.format(limit) for form, limit in forms if limit is not None) or "none"


def make_row(name, settings):
    types = {each.name: each.type for each in fields(Row) if each.name != "name"}
    for key, value in settings.items():
        if key not in types:
            raise ValueError(f"{key!r} is none of {', '.join(types)}")
        if not isinstance(float(value) if type(value) is int and types[key] is not int else value, types[key]):
            raise ValueError(f"{key} cannot be {value!r}")
    row = Row(name, **settings)
    if row.better not in ("lower", "higher"):
        raise ValueError(f"better is {row.better!r}, and must be 'lower' or 'higher'")
    re.compile(f"{row.ours_figure}|{row.peer_figure}")
    return row


def load(folder):
    rows = []
    for path in sorted(folder.glob("*.toml")):
        place = path
        try:
            document = tomllib.loads(path.read_text(encoding="utf-8"))
            tables = {key: value for key, value in document.items() if isinstance(value, dict)}
            defaults = {key: value for key, value in document.items() if key not in tables}
            for key, table in tables.items():
                place = f"{path}: [{key}]"
                rows.append(make_row(f"{path.stem}/{key}", defaults | table))
        except (ValueError, TypeError, re.error) as error:
            raise Failure(f"{place}: {error}") from error
    if not rows:
        raise Failure(f"{folder} has no .toml file with a row")
    return rows


def choose(rows, patterns):
    for pattern in patterns:
        if not any(fnmatchcase(row.name, f"{pattern}*") for row in rows):
            raise Failure(f"no row matches {pattern!r}; --list shows them")
    return [row for row in rows if any(fnmatchcase(row.name, f"{pattern}*") for pattern in patterns or [""])]
