"""Recursive runs in Godel and in PyPI's rlms, on the same scripted model. This measures
the runtimes, not accuracy.
"""

import argparse
import json
import math
import os
import shutil
import time
from pathlib import Path

from contenders import Contenders, Job, Run
from installation import scratch
from scripted import scripted_model

MODEL_SECONDS = 0.2
MB = 10**6


def slow_echo(prompt: str) -> str:
    time.sleep(MODEL_SECONDS)
    return prompt.upper()


def row(figure: str, godel: str, baseline: str, target: str, is_met: bool) -> None:
    verdict = "met" if is_met else "**missed**"
    print(f"| {figure} | {godel} | {baseline} | {target}: {verdict} |", flush=True)


def bars(title: str, ours: float, theirs: float) -> None:
    """Only `load/run --write` asks for charts."""
    if path := os.environ.get("GODEL_LOAD_CHARTS"):
        chart = {"title": title, "bars": [["Godel", ours], ["rlms", theirs]]}
        with open(path, "a") as charts:
            print(json.dumps(chart), file=charts)


def checked(run: Run, expected: int) -> Run:
    if run.answer != str(expected):
        raise SystemExit(f"The answer should be {expected}, and is {run.answer[:500]}")
    return run


def cpu_row(figure: str, ours: Run, theirs: Run, share: int, note: str = "") -> None:
    ratio = ours.cpu_seconds / theirs.cpu_seconds
    bars(f"CPU of {figure}, s", ours.cpu_seconds, theirs.cpu_seconds)
    row(
        f"CPU of {figure}",
        f"{ours.cpu_seconds:.2f} s ({ratio:.2f} of the baseline)",
        f"rlms: {theirs.cpu_seconds:.2f} s, of which imports {theirs.import_seconds:.2f}{note}",
        f"At most 1/{share} of the baseline",
        ratio <= 1 / share,
    )


def fan_out(function: str, count: int) -> str:
    """Code that counts the replies that are right and in their place."""
    return (
        f"replies = {function}([f'item {{n}}' for n in range({count})])\n"
        "result = sum(reply == f'ITEM {n}' for n, reply in enumerate(replies))"
    )


def write_log(path: Path, megabytes: int) -> Path:
    """Each megabyte of it has one needle, and ends in a line break."""
    if shutil.disk_usage(path.parent).free < megabytes * MB * 1.2:
        raise SystemExit(f"{path.parent} has no room for {megabytes} MB; set TMPDIR")
    lines = "".join(
        f"worker {n % 97} served request {n} in {n % 389} ms\n" for n in range(30_000)
    )
    with path.open("w") as file:
        for number in range(megabytes):
            file.write(f"needle {number}\n{lines}"[: MB - 1] + "\n")
    return path


def calls(both: Contenders, folder: Path, size: int) -> None:
    count = 10 * size
    context = folder / "context"
    context.write_text("root")
    with scripted_model(fan_out("llm_query_batched", count), slow_echo) as url:
        # That is how many calls of a batch rlms makes at once, and it has no setting.
        job = Job(url, context, concurrency=16)
        ours, theirs = checked(both.godel(job), count), checked(both.rlms(job), count)
    cpu_row(f"{count:,} sub-calls", ours, theirs, 5)
    ideal = math.ceil(count / job.concurrency) * MODEL_SECONDS
    bars("Their wall time, s", ours.seconds, theirs.seconds)
    row(
        f"Their wall time, {job.concurrency} at once",
        f"{ours.seconds:.2f} s ({ours.seconds / ideal:.2f} of the ideal)",
        f"rlms: {theirs.seconds:.2f} s",
        f"Within 1.2 times the ideal {ideal:.1f} s",
        ours.seconds <= 1.2 * ideal,
    )


def children(both: Contenders, folder: Path, size: int) -> None:
    context = folder / "context"
    context.write_text("root")
    root = fan_out("rlm_query_batched", size).replace("\n", "\n    ")
    code = f"if context == 'root':\n    {root}\nelse:\n    result = llm_query(context)"
    with scripted_model(code, slow_echo) as url:
        ours = checked(both.godel(Job(url, context)), size)
        # In parallel its children break each other, and those that fail do less work.
        theirs = checked(both.rlms(Job(url, context, concurrency=1)), size)
    cpu_row(f"{size} children", ours, theirs, 3, ", one child at a time")


def context(both: Contenders, folder: Path, size: int) -> None:
    megabytes = math.ceil(size * 0.4)
    log = write_log(folder / "log", megabytes)
    code = (
        "parts = [context[at : at + 100_000] for at in range(0, len(context), 100_000)]\n"
        "result = sum(map(int, llm_query_batched(parts)))"
    )
    with scripted_model(code, lambda part: str(part.count("needle"))) as url:
        job = Job(url, log, watches_memory=True)
        ours, theirs = (checked(run(job), megabytes) for run in (both.godel, both.rlms))
    figure = f"{megabytes} MB, all sent to the model"
    bars(f"{figure}: time, s", ours.seconds, theirs.seconds)
    bars(f"{figure}: memory, MB", ours.peak_megabytes, theirs.peak_megabytes)
    row(figure, spent(ours), f"rlms: {spent(theirs)}", "The right answer", True)


def scan(both: Contenders, folder: Path, size: int) -> None:
    megabytes = size * 100
    log = write_log(folder / "log", megabytes)
    code = r"result = sum(1 for _ in context.finditer(r'needle \d+'))"
    with scripted_model(code, slow_echo) as url:
        ours = checked(both.godel(Job(url, log, watches_memory=True)), megabytes)
    figure = f"{megabytes / 1000:g} GB, scanned by a regex"
    row(figure, spent(ours), "rlms: not run", "Under 300 MB", ours.peak_megabytes < 300)


def start(both: Contenders, folder: Path, size: int) -> None:
    megabytes = math.ceil(size * 0.4)
    log = write_log(folder / "log", megabytes)
    code = f"import time\nassert len(context) == {megabytes * MB}\nresult = time.time()"
    with scripted_model(code, slow_echo) as url:
        job = Job(url, log)
        rounds = both.rounds_of_godel(job, size), both.rounds_of_rlms(job, size, [])
    waits = (sorted(float(it["answer"]) - it["began"] for it in own) for own in rounds)
    ours, theirs = (
        [own[math.ceil(size * share) - 1] * 1e3 for share in (0.5, 0.95)]
        for own in waits
    )
    bars("A run's start to its first statement, p95, ms", ours[1], theirs[1])
    row(
        f"A run's start to its first statement, on {megabytes} MB, p50 / p95",
        f"{ours[0]:.0f} / {ours[1]:.0f} ms",
        f"rlms: {theirs[0]:.0f} / {theirs[1]:.0f} ms",
        "p95 under 100 ms",
        ours[1] < 100,
    )


def spent(run: Run) -> str:
    return f"{run.seconds:.1f} s, {run.cpu_seconds:.1f} s of CPU, {run.peak_megabytes:.0f} MB"


BENCHMARKS = {it.__name__: it for it in (calls, children, context, scan, start)}


def main() -> None:
    parser = argparse.ArgumentParser("load/run trees", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}")
    add("--godel", type=Path, required=True, help="the binary")
    add("--percent", type=int, default=100, help="of the full sizes, for a quick trial")
    options = parser.parse_args()
    if options.percent < 1 or not set(options.names) <= set(BENCHMARKS):
        parser.error(f"choose from {', '.join(BENCHMARKS)}, and 1 percent or more")

    both = Contenders(options.godel)
    print("The model is scripted: this measures the runtimes, not accuracy.\n")
    print("| Figure | Godel | Baseline | Target |\n|---|---|---|---|")
    for name in options.names or BENCHMARKS:
        with scratch() as folder:
            BENCHMARKS[name](both, folder, options.percent)


if __name__ == "__main__":
    main()
