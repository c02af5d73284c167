import contextlib
import io
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from write import main

PAGE = """Before
<!-- load/run broken -->
old
<!-- end -->
<!-- load/run garbled -->
old
<!-- end -->
Between
<!-- load/run spawn start-kafka -->
old
<!-- end -->
After
"""
BENCHMARK = r"""#!/bin/sh
printf '| %s \\1 |\n' "$*"
echo '{"title": "a < b", "bars": [["Godel", 1.5], ["runc", 3]]}' >>"$GODEL_LOAD_CHARTS"
[ "$1" != garbled ] || echo '{"title": "", "bars": [["Godel", null]]}' >>"$GODEL_LOAD_CHARTS"
[ "$1" != broken ]
"""


class Writing(unittest.TestCase):
    def write(self, *chosen: str) -> tuple[str, str]:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        page, program = self.folder / "page.md", self.folder / "run"
        page.write_text(PAGE)
        program.write_text(BENCHMARK)
        program.chmod(0o755)
        with contextlib.redirect_stdout(io.StringIO()):
            return main(page, program, set(chosen)) or "", page.read_text()

    def test_only_what_was_measured_is_rewritten(self) -> None:
        problem, page = self.write()
        table = "| spawn start-kafka \\1 |\n\n![The same as bars](charts/spawn.svg)\n"
        self.assertEqual(page, PAGE.replace("kafka -->\nold\n", f"kafka -->\n{table}"))
        self.assertTrue(problem.endswith(": broken; garbled"), problem)

    def test_bars_are_as_long_as_their_figures(self) -> None:
        self.assertEqual(self.write("start-kafka")[0], "")
        picture = ElementTree.parse(self.folder / "charts/spawn.svg")
        ours, theirs = (int(it.attrib["width"]) for it in picture.findall("{*}rect"))
        self.assertEqual(ours * 2, theirs)
        words = [it.text for it in picture.findall("{*}text")]
        self.assertEqual(words, ["a < b", "Godel", "1.5", "runc", "3"])

    def test_an_unknown_name_runs_nothing(self) -> None:
        problem, page = self.write("spawn", "spwan")
        self.assertIn(
            "`spwan`; choose from broken, garbled, spawn, start-kafka", problem
        )
        self.assertEqual(page, PAGE)
