import tempfile
import unittest
from datetime import date
from pathlib import Path

from oolong import f1, generate, read_pairs, read_trec, render
from tasks import LABELS, TASKS, Record

QUESTIONS = {f"Is {label} {n} ?": label for label in LABELS for n in range(50)}


def records(*users: str, day: date = date(2024, 1, 1)) -> list[Record]:
    """The users, from 1 up, with a record for each of their labels."""
    numbered = enumerate(users, 1)
    return [Record(day, n, "", label) for n, own in numbered for label in own.split()]


class Tasks(unittest.TestCase):
    def test_each_of_the_two_passes_the_same_test(self) -> None:
        users = records("NUM", "HUM", "LOC NUM", "LOC")
        self.assertEqual(TASKS[1].pairs(users), {(1, 3), (1, 4), (3, 4)})

    def test_dates_are_strict_and_bind_only_their_label(self) -> None:
        for day, pairs in [(6, {(2, 3)}), (7, {(1, 2), (1, 3), (2, 3)})]:
            users = records("HUM LOC", "LOC", "LOC", day=date(2023, 1, day))
            self.assertEqual(TASKS[4].pairs(users), pairs)
        for day, pairs in [(14, {(1, 2)}), (15, set())]:
            users = records("ENTY", "NUM", day=date(2023, 3, day))
            self.assertEqual(TASKS[5].pairs(users), pairs)

    def test_two_tests_are_passed_either_way_round_by_different_users(self) -> None:
        users = records("ENTY", "ENTY ABBR", "ENTY ENTY", "ENTY ENTY ABBR")
        self.assertEqual(TASKS[11].pairs(users), {(1, 2), (1, 4), (2, 4)})
        self.assertIn(
            "other has exactly 1 record labelled 'entity'", TASKS[11].question()
        )


class Contexts(unittest.TestCase):
    def test_a_seed_fixes_a_context_of_oolongs_size_without_its_labels(self) -> None:
        made = generate(QUESTIONS, 32768, seed=1)
        self.assertEqual(len(made), 787)
        self.assertEqual(made, generate(QUESTIONS, 32768, seed=1))
        self.assertNotEqual(made, generate(QUESTIONS, 32768, seed=2))
        self.assertTrue(all(QUESTIONS[it.question] == it.label for it in made))
        one = Record(date(2023, 2, 1), 12345, "Who ?", "HUM")
        self.assertIn(
            "\nDate: Feb 01, 2023 || User: 12345 || Instance: Who ?\n", render([one])
        )

    def test_a_trec_file_is_read_however_it_was_saved(self) -> None:
        lines = [f"{label}:x Café {label} ?" for label in LABELS]
        text = "\r\n".join([*lines, "", "NUM:x Both ?", "LOC:x Both ?"])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "train.label")
            for encoding in ["latin-1", "utf-8", "utf-8-sig"]:
                path.write_bytes(text.encode(encoding))
                self.assertEqual(read_trec(path), {f"Café {it} ?": it for it in LABELS})
            path.write_text("NUM:x When ?\nWho ?\n")
            self.assertRaisesRegex(ValueError, "line 2", read_trec, path)


class Scores(unittest.TestCase):
    def test_f1_ignores_order_and_repeats(self) -> None:
        given = read_pairs("Found 3, 4 of them:\n(2, 1)\n(1,2)\n['5', '6']")
        self.assertEqual(given, {(1, 2), (5, 6)})
        self.assertEqual(f1(given, {(1, 2), (1, 3), (2, 3)}), 0.4)
        self.assertEqual((f1(set(), set()), f1(set(), given)), (1, 0))
