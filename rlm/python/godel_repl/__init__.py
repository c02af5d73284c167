"""The interpreter's side of the REPL. The node's side is in rlm/src/repl."""
