//! Tests against the broker that `tests/run` starts.
