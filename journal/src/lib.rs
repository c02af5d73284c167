//! Godel's ordered, durable, fenced log.
