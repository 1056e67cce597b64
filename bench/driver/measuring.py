"""Runs the rows' commands: one shell script for this machine, and one for each kind of guest."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from itertools import product
from statistics import median

from .rows import Row

SECONDS_FOR_A_COMMAND = 300
SIDES = ("ours", "peer")
ENDED = re.compile(r"bench-command-ended (\d+)")


@dataclass
class Outcome:
    row: Row
    ours: list = field(default_factory=list)
    peer: list = field(default_factory=list)
    failure: str = ""

    def ratios(self):
        """How many times better rdmx was, in each round."""
        pairs = zip(self.ours, self.peer)
        return [ours / peer if self.row.better == "higher" else peer / ours for ours, peer in pairs]

    def missed(self):
        """Says which targets are missed, if any."""
        row, ratio, ours = self.row, median(self.ratios()), median(self.ours)
        added = ours - median(self.peer)
        misses = []
        if row.least_ratio is not None and ratio < row.least_ratio:
            misses.append(f"the ratio to {row.peer_name} is {ratio:.3f}, under {row.least_ratio:g}")
        if row.most is not None and ours > row.most:
            misses.append(f"{ours:g} {row.unit} is over {row.most:g}")
        if row.most_added is not None and added > row.most_added:
            misses.append(f"{added:g} {row.unit} more than {row.peer_name} is over {row.most_added:g}")
        return "; ".join(misses)

    def take(self, side, status, output):
        figure = self.row.figure(side, output)
        if status == 0 and figure is not None:
            getattr(self, side).append(figure)
        elif not self.failure:
            cause = "did not finish" if status in (None, 124) else f"ended with status {status}"
            cause = cause if status != 0 else f"printed no positive figure in {self.row.unit}"
            self.failure = f"`{getattr(self.row, side)}` {cause}\n{output[-2000:]}".rstrip()


def schedule(outcomes, rounds):
    """The commands in order, each with the sides that take its output.

    Rows with the same peer command share its runs. Every other round goes backwards, so the sides take turns to go first.
    """
    groups = {}
    for outcome in outcomes:
        groups.setdefault(outcome.row.peer, []).append(outcome)
    runs = []
    for group in groups.values():
        for number in range(max(outcome.row.rounds(rounds) for outcome in group)):
            takers = {}
            for outcome, side in product(group, SIDES):
                if number < outcome.row.rounds(rounds):
                    takers.setdefault(getattr(outcome.row, side), []).append((outcome, side))
            runs += reversed(takers.items()) if number % 2 else takers.items()
    return runs


def outputs(process):
    """Each command's status and output; and once the script has ended, no status and what else it printed."""
    text = ""
    for line in process.stdout:
        if ended := ENDED.fullmatch(line.strip()):
            yield int(ended[1]), text
            text = ""
        else:
            text += line
    while True:
        yield None, text


def run_in(guest, runs, root, programs):
    script = [
        "unset RDMX_BACKEND RDMX_VERBS RDMX_FABRIC RDMX_FAULTS RDMX_LOG",
        f"PATH={shlex.quote(str(programs))}:$PATH",
        f"run() {{ timeout {SECONDS_FOR_A_COMMAND} bash -o pipefail -c \"$1\"; printf '\\nbench-command-ended %s\\n' $?; }}",
        *(f"run {shlex.quote(command)}" for command, _ in runs),
    ]
    limit = str(SECONDS_FOR_A_COMMAND * len(runs))
    shell = ["scripts/guest", *shlex.split(guest), "-t", limit] if guest else ["bash", "-c"]
    with subprocess.Popen([*shell, "\n".join(script)], cwd=root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, encoding="utf-8", errors="replace") as process:
        announced, results = set(), outputs(process)
        for _, takers in runs:
            if (name := takers[0][0].row.name) not in announced:
                announced.add(name)
                print(f"measuring {name}", file=sys.stderr, flush=True)
            status, output = next(results)
            for outcome, side in takers:
                outcome.take(side, status, output)


def measure(rows, rounds, root, programs):
    outcomes = [Outcome(row) for row in rows]
    for guest in sorted({row.guest for row in rows}):
        run_in(guest, schedule([each for each in outcomes if each.row.guest == guest], rounds), root, programs)
    return outcomes
