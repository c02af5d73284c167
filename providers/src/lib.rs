//! Godel's sandboxes: making them, talking to them and keeping what they produce.
