"""A program holds on to its sandbox while the background node is stopped and started again."""

import e2b
from rig import Case, godel, until


class Restart(Case):
    def test_a_background_commands_output_and_exit_code_outlive_the_node(self) -> None:
        sandbox = self.create()
        command = sandbox.commands.run(
            "echo before; read -r; echo after; exit 7",
            background=True,
            stdin=True,
            timeout=0,
        )
        godel("node", "stop")
        with self.fails(e2b.SandboxUnreachableException):
            command.wait()
        godel("env")
        sandbox.commands.send_stdin(command.pid, "\n")
        until(lambda: not sandbox.commands.list())
        with self.fails(e2b.CommandExitException) as caught:
            sandbox.commands.connect(command.pid).wait()
        self.assertEqual(caught.exception.exit_code, 7)
        self.assertIn("after\n", caught.exception.stdout)
