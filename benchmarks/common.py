"""What the benchmarks share: their command line, and writing tables into the manual."""

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path

from semipar.report.render import Summary
from semipar.report.table import Table
from semipar.simulate import monte_carlo

DOCS = Path(__file__).parent.parent / "docs"


def arguments(description, parts, runs=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--runs", type=int, default=runs, help="replications")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--write", action="store_true", help="put the tables into docs/")
    options = parser.parse_args()
    options.parts = options.parts or list(parts)
    return options


def publish(name, header, rows, options, notes=()):
    """Print a table and, with --write, put it between its markers in the manual."""
    markdown = Summary([Table(rows, header, notes=sentences(notes))]).as_markdown()
    print(f"\n{name}\n{markdown}", flush=True)
    marked = re.compile(rf"(<!-- table: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS.glob("*.md") if options.write else ():
        text = page.read_text(encoding="utf-8")
        if marked.search(text):
            new = marked.sub(lambda found: f"{found[1]}\n{markdown}\n{found[2]}", text)
            page.write_text(new, encoding="utf-8")


def run(design, estimators, options, runs=None):
    settings = {"seed": options.seed, "n_jobs": options.jobs, "progress": sys.stderr.isatty()}
    return monte_carlo(design, estimators, runs or options.runs, **settings)


def failure_notes(label, study):
    """Pairs of a message and where it occurred, which ``publish`` joins by message."""
    return [(message, f"{count} in {label}") for message, count in study.failures.items()]


def sentences(notes):
    places = defaultdict(list)
    for message, place in (note for note in notes if isinstance(note, tuple)):
        places[message.split(". ")[0].rstrip(".")].append(place)
    failures = [
        f"Runs left out: {'; '.join(where)} ({message})." for message, where in places.items()
    ]
    return [note for note in notes if isinstance(note, str)] + failures
