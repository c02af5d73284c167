"""One run of the same code in Godel or in rlms, from a cold start, and what it took."""

import json
import subprocess
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from installation import SCRIPTED, environment_for, installed, scratch
from meter import metered

HERE = Path(__file__).resolve().parent


@dataclass
class Job:
    url: str
    context: Path
    concurrency: int = 16
    watches_memory: bool = False

    def flags(self) -> list[str]:
        limits = ["--max-depth", "2", "--max-calls", "100000"]
        return [*SCRIPTED, *limits, "--concurrency", str(self.concurrency)]


@dataclass
class Run:
    answer: str
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    import_seconds: float = 0


class Contenders:
    def __init__(self, godel: Path) -> None:
        self.binary = godel
        venv = [HERE / "../../tests/venv", Path("rlms"), HERE / "requirements.txt"]
        self.python = subprocess.check_output(venv, text=True).strip()

    def godel(self, job: Job) -> Run:
        """The CPU includes starting the node and stopping it."""
        with metered() as meter:
            with (
                installed(
                    self.binary, environment_for(job.url), meter.wrapper
                ) as godel,
                meter.watching_memory() if job.watches_memory else nullcontext(),
            ):
                began = time.monotonic()
                tree = godel.ask("Go.", job.context, job.flags())
                seconds = time.monotonic() - began
            meter.wait_until_empty()
            return Run(
                answer_of(tree), seconds, meter.cpu_seconds(), meter.peak_bytes / 1e6
            )

    def rlms(self, job: Job) -> Run:
        with (
            metered() as meter,
            meter.watching_memory() if job.watches_memory else nullcontext(),
        ):
            began = time.monotonic()
            [result] = self.rounds_of_rlms(job, 1, meter.wrapper)
            seconds = time.monotonic() - began
            used = meter.cpu_seconds(), meter.peak_bytes / 1e6
            return Run(result["answer"], seconds, *used, result["import_seconds"])

    def rounds_of_godel(self, job: Job, rounds: int) -> list[Any]:
        """Each one's answer and the time that it began, on a node that stays up."""
        with installed(self.binary, environment_for(job.url)) as godel:
            godel.call("ls").check_returncode()
            return [
                {
                    "began": time.time(),
                    "answer": answer_of(godel.ask("Go.", job.context, job.flags())),
                }
                for _ in range(rounds)
            ]

    def rounds_of_rlms(self, job: Job, rounds: int, wrapper: list[str]) -> list[Any]:
        arguments = [HERE / "baseline.py", job.context, job.concurrency, rounds]
        with scratch() as folder:
            printed = subprocess.check_output(
                [*wrapper, self.python, *map(str, arguments)],
                env=environment_for(job.url) | {"TMPDIR": str(folder)},
                cwd=folder,
                text=True,
            )
        return [
            json.loads(line) for line in printed.splitlines() if line.startswith("{")
        ]


def answer_of(tree: Any) -> str:
    if tree["answer"] is None:
        raise SystemExit(f"Godel gave no answer: {json.dumps(tree, indent=2)}")
    return str(tree["answer"])
