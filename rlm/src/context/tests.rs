//! Contexts against a plain `String`.
