"""Contexts in the style of OOLONG (Bertsch et al., arXiv:2511.02817), and their score."""

import random
import re
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

from tasks import LABELS, Pair, Record

FIRST_DAY, LAST_DAY = date(2022, 2, 16), date(2025, 6, 21)
USERS = range(10_000, 100_000)
# A tenth as many regulars as records write this share of them.
BY_REGULARS = 0.8


def read_trec(path: Path) -> dict[str, str]:
    """Each question's label. Those that have two are left out."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = path.read_text("latin-1")  # As the original is.
    labels = defaultdict(set)
    for number, line in enumerate(text.split("\n"), 1):
        if found := re.fullmatch(rf"({'|'.join(LABELS)}):\S+\s+(.+)", line.strip()):
            labels[" ".join(found[2].split())].add(found[1])
        elif line.strip():
            raise ValueError(
                f"{path}, line {number}: expected UTF-8 or Latin-1 text such as"
                f" `NUM:date When did it end ?`, and found {line[:40]!r}"
            )
    questions = {text: own.pop() for text, own in labels.items() if len(own) == 1}
    if missing := sorted(set(LABELS) - set(questions.values())):
        raise ValueError(f"{path} has no question labelled {', '.join(missing)}")
    return questions


def generate(questions: dict[str, str], tokens: int, seed: int) -> list[Record]:
    """As many records as OOLONG puts in that many tokens, with random label shares."""
    count = int((0.95 * tokens - 418) // 39)
    if not 10 <= count <= len(USERS) * 5:
        raise ValueError("--tokens: use 1024 to 16777216")
    chance = random.Random(seed)
    shares = [chance.random() for _ in LABELS]
    regulars = chance.sample(USERS, count // 10)
    others = sorted(set(USERS) - set(regulars))
    unused: dict[str, list[str]] = defaultdict(list)

    def record(label: str) -> Record:
        if not unused[label]:
            unused[label] = [text for text, own in questions.items() if own == label]
            chance.shuffle(unused[label])
        day = FIRST_DAY + timedelta(chance.randint(0, (LAST_DAY - FIRST_DAY).days))
        user = chance.choice(regulars if chance.random() < BY_REGULARS else others)
        return Record(day, user, unused[label].pop(), label)

    return [record(label) for label in chance.choices(list(LABELS), shares, k=count)]


def render(records: list[Record]) -> str:
    labels = ", ".join(f"'{name}'" for name in LABELS.values())
    note = (
        f"This text has {len(records)} records, one a line: a date, a user's id and a"
        " question. A record's label is the kind of thing that answers its question,"
        f" and is one of {labels}. Results must be exact, not estimated."
    )
    lines = (
        f"Date: {it.day:%b %d, %Y} || User: {it.user} || Instance: {it.question}"
        for it in records
    )
    return "\n".join([note, "", *lines, "", note, ""])


def read_pairs(answer: str) -> set[Pair]:
    """In either order, and in round or square brackets."""
    found = re.findall(r"""[(\[][\s'"]*(\d+)[\s'"]*,[\s'"]*(\d+)[\s'"]*[)\]]""", answer)
    return {(min(int(a), int(b)), max(int(a), int(b))) for a, b in found}


def f1(given: set[Pair], right: set[Pair]) -> float:
    total = len(given) + len(right)
    return 2 * len(given & right) / total if total else 1.0
