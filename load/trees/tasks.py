"""The 20 tasks of OOLONG-Pairs (Zhang et al., arXiv:2512.24601), in our own wording.

Each asks for the pairs of users in which one passes a test and the other passes a
second, or the same. Dates are strict, and a user without the dated label passes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date
from itertools import product
from typing import NamedTuple

LABELS = {
    "ABBR": "abbreviation",
    "ENTY": "entity",
    "DESC": "description and abstract concept",
    "HUM": "human being",
    "LOC": "location",
    "NUM": "numeric value",
}

Pair = tuple[int, int]


class Record(NamedTuple):
    day: date
    user: int
    question: str
    label: str


class Either(NamedTuple):
    """A record with one of two labels. Perhaps all of one label's are dated, too."""

    labels: tuple[str, str]
    dated: tuple[str, str, date] | None = None

    def passes(self, records: list[Record]) -> bool:
        if self.dated:
            label, side, limit = self.dated
            days = [record.day for record in records if record.label == label]
            if not all(day > limit if side == "after" else day < limit for day in days):
                return False
        return any(record.label in self.labels for record in records)

    def __str__(self) -> str:
        first, second = (LABELS[label] for label in self.labels)
        text = f"at least one record labelled '{first}' or '{second}'"
        if self.dated:
            label, side, limit = self.dated
            text += (
                f", and any records of theirs labelled '{LABELS[label]}'"
                f" are dated strictly {side} {limit:%b %d, %Y}"
            )
        return text


class Counts:
    """A number of records for each of some labels, as in `ENTY>=2 ABBR=1`."""

    def __init__(self, terms: str) -> None:
        split = (term.split("=") for term in terms.split())
        self.terms = [(left.rstrip(">"), ">" in left, int(n)) for left, n in split]

    def passes(self, records: list[Record]) -> bool:
        has = Counter(record.label for record in records)
        return all(
            has[label] >= count if or_more else has[label] == count
            for label, or_more, count in self.terms
        )

    def __str__(self) -> str:
        return " and ".join(
            f"{'at least' if or_more else 'exactly'} {count}"
            f" record{'s' * (count > 1)} labelled '{LABELS[label]}'"
            for label, or_more, count in self.terms
        )


class Task(NamedTuple):
    one: Either | Counts
    other: Either | Counts

    def pairs(self, records: Iterable[Record]) -> set[Pair]:
        by_user = defaultdict(list)
        for record in records:
            by_user[record.user].append(record)
        sides = (
            [user for user, own in by_user.items() if test.passes(own)] for test in self
        )
        return {(min(a, b), max(a, b)) for a, b in product(*sides) if a != b}

    def question(self) -> str:
        condition = f"one user has {self.one}, and the other has {self.other}"
        if self.one is self.other:
            condition = f"each of the two has {self.one}"
        return (
            f"List every pair of different users in which {condition}."
            " The labels are not in the data: work them out from the questions."
            " Give one pair a line, as (lower id, higher id), and no pair twice."
        )


def both(first: str, second: str, dated: tuple[str, str, date] | None = None) -> Task:
    test = Either((first, second), dated)
    return Task(test, test)


TASKS = {
    1: both("NUM", "LOC"),
    2: both("ENTY", "HUM"),
    3: both("DESC", "ABBR"),
    4: both("HUM", "LOC", ("HUM", "after", date(2023, 1, 6))),
    5: both("ENTY", "NUM", ("ENTY", "before", date(2023, 3, 15))),
    6: both("LOC", "ABBR"),
    7: both("DESC", "NUM", ("NUM", "after", date(2023, 2, 1))),
    8: both("HUM", "DESC"),
    9: both("ENTY", "LOC", ("LOC", "after", date(2023, 4, 10))),
    10: both("NUM", "ABBR", ("ABBR", "before", date(2023, 5, 20))),
    11: Task(Counts("ENTY>=1 ABBR>=1"), Counts("ENTY=1")),
    12: Task(Counts("NUM>=2"), Counts("LOC>=1 HUM>=1")),
    13: Task(Counts("DESC=1"), Counts("ABBR>=1 ENTY>=1")),
    14: Task(Counts("HUM>=1 NUM>=1"), Counts("LOC=2")),
    15: Task(Counts("ENTY>=1 LOC>=1 ABBR>=1"), Counts("NUM=1")),
    16: Task(Counts("DESC>=1 HUM>=1"), Counts("ENTY>=2 ABBR=1")),
    17: Task(Counts("NUM=1"), Counts("LOC>=1 DESC>=1")),
    18: Task(Counts("ABBR>=1 HUM=1"), Counts("ENTY>=1 NUM>=1")),
    19: Task(Counts("LOC>=2 ENTY>=1"), Counts("DESC=1 ABBR=1")),
    20: Task(Counts("NUM>=1 HUM>=1"), Counts("LOC>=1 ENTY>=1 ABBR=1")),
}
