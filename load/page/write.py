"""Runs the benchmarks that docs/performance.md names, and rewrites its tables and charts.

A table stands between `<!-- load/run NAME... -->` and `<!-- end -->`. Each is written as
soon as it is measured, and one whose benchmark fails is left as it was.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import NamedTemporaryFile

from chart import Chart, svg

ROOT = Path(__file__).resolve().parents[2]
TABLE = re.compile(r"<!-- load/run ([\w -]+) -->\n(.*?)<!-- end -->", re.DOTALL)


def measure(program: Path, names: list[str]) -> tuple[str, list[Chart]]:
    """What it printed, and its charts."""
    with NamedTemporaryFile("r") as charts:
        variables = os.environ | {"GODEL_LOAD_CHARTS": charts.name}
        with subprocess.Popen(
            [program, *names], env=variables, stdout=subprocess.PIPE, text=True
        ) as run:
            printed = ""
            for line in run.stdout or []:
                print(line, end="", flush=True)
                printed += line
        if run.returncode:
            raise ChildProcessError(f"it ended with status {run.returncode}")
        return printed, [Chart(**json.loads(line)) for line in charts]


def write(page: Path, names: list[str], printed: str, charts: list[Chart]) -> None:
    if charts:
        picture = page.parent / "charts" / f"{names[0]}.svg"
        picture.parent.mkdir(exist_ok=True)
        picture.write_text(svg(charts))
        printed += f"\n![The same as bars](charts/{picture.name})\n"
    # Read now, since it may have been edited while the benchmark ran.
    text = page.read_text()
    [table] = (it for it in TABLE.finditer(text) if it[1].split() == names)
    page.write_text(f"{text[: table.start(2)]}{printed}{text[table.end(2) :]}")


def main(page: Path, program: Path, chosen: set[str]) -> str | None:
    """What went wrong, if anything."""
    tables = [table[1].split() for table in TABLE.finditer(page.read_text())]
    known = [name for names in tables for name in names]
    if unknown := chosen.difference(known):
        return f"There is no benchmark `{min(unknown)}`; choose from {', '.join(known)}"
    failed = []
    for names in (it for it in tables if not chosen or chosen.intersection(it)):
        title, began, outcome = " ".join(names), time.monotonic(), "rewritten"
        try:
            write(page, names, *measure(program, names))
        except (OSError, TypeError, ValueError) as problem:
            failed.append(title)
            outcome = f"failed ({problem})"
        print(
            f"\n{title}: {outcome} after {time.monotonic() - began:.0f} s\n", flush=True
        )
    return (
        f"These failed, and are not rewritten: {'; '.join(failed)}" if failed else None
    )


if __name__ == "__main__":
    sys.exit(main(ROOT / "docs/performance.md", ROOT / "load/run", set(sys.argv[1:])))
