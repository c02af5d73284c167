//! Godel as its users meet it: the real binary, real sandboxes, and the HTTP API on loopback.

#![expect(clippy::unwrap_used, reason = "the helpers fail by panicking, as the tests do")]

mod harness;

mod cli;
