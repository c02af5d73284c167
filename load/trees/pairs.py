"""An OOLONG-Pairs style benchmark. Other flags, such as --model and --budget, go to
each task's `godel rlm run`.
"""

import argparse
import inspect
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import tasks
from installation import SCRIPTED, Godel, environment_for, installed, scratch
from oolong import f1, generate, read_pairs, read_trec, render
from scripted import scripted_model

# What a model that makes no mistake would write. It has to ask for the labels.
SOLUTION = r"""
import re
from datetime import datetime
rows = re.findall(r"^Date: (.+?) \|\| User: (\d+) \|\| Instance: (.+)$", context, re.M)
batches = ["\n".join(row[2] for row in rows[at : at + 50]) for at in range(0, len(rows), 50)]
labels = " ".join(llm_query_batched(batches)).split()
records = [
    Record(datetime.strptime(day, "%b %d, %Y").date(), int(user), question, label)
    for (day, user, question), label in zip(rows, labels, strict=True)
]
result = "\n".join(map(str, sorted(task.pairs(records))))
"""


@contextmanager
def godel_for(
    options: argparse.Namespace, number: int, questions: dict[str, str]
) -> Iterator[Godel]:
    """With a real model it is the user's own, so that their budgets apply."""
    if not options.scripted:
        yield Godel(options.godel, dict(os.environ))
        return

    def label(batch: str) -> str:
        return " ".join(questions[question] for question in batch.split("\n"))

    code = f"{inspect.getsource(tasks)}\ntask = TASKS[{number}]{SOLUTION}"
    with (
        scripted_model(code, label) as url,
        installed(options.godel, environment_for(url)) as godel,
    ):
        yield godel


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        "load/run pairs", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--godel", type=Path, required=True, help="the binary")
    add("--trec", type=Path, required=True, help="such as TREC's train_5500.label")
    add("--tokens", type=int, default=32768, help="the context's nominal length")
    add("--seed", type=int, default=0)
    add(
        "--tasks",
        type=int,
        nargs="+",
        choices=tasks.TASKS,
        default=list(tasks.TASKS),
        metavar="1..20",
    )
    add("--scripted", action="store_true", help="measure the runtime, not accuracy")
    options, flags = parser.parse_known_args()
    return options, (SCRIPTED if options.scripted else []) + flags


def main() -> None:
    options, flags = parse_options()
    try:
        questions = read_trec(options.trec)
        records = generate(questions, options.tokens, options.seed)
    except (OSError, ValueError) as problem:
        raise SystemExit(problem) from None

    print(f"{len(records)} records from {options.trec.name}, seed {options.seed}.")
    if options.scripted:
        print("The model is scripted and knows the labels.", end=" ")
        print("This measures the runtime, not accuracy: an F1 below 1 is a fault.")
    else:
        print(f"With {' '.join(flags)}. The contexts are generated, so", end=" ")
        print("the scores do not compare with published ones.")
    print("\n| Task | State | Pairs | Given | F1 | Calls | Dollars | Seconds |")
    print("|---" * 8 + "|")

    scores, cost = [], Decimal()
    with scratch() as folder:
        context = folder / "records.txt"
        context.write_text(render(records), "utf-8")
        for number in options.tasks:
            task = tasks.TASKS[number]
            with godel_for(options, number, questions) as godel:
                began = time.monotonic()
                tree = godel.ask(task.question(), context, flags)
                seconds = time.monotonic() - began
            right, given = task.pairs(records), read_pairs(tree["answer"] or "")
            # No answer is not the right answer to a task that has no pairs.
            scores.append(0.0 if tree["answer"] is None else f1(given, right))
            cost += Decimal(tree["cost"])
            print(
                f"| {number} | {tree['state']} | {len(right)} | {len(given)}"
                f" | {scores[-1]:.3f} | {tree['calls']} | {tree['cost']} | {seconds:.2f} |",
                flush=True,
            )
    print(f"\nMean F1 {statistics.mean(scores):.3f}, for ${cost} in all.")
    if options.scripted and min(scores) < 1:
        raise SystemExit("The runtime lost or changed an answer.")


if __name__ == "__main__":
    main()
