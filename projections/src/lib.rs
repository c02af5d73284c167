//! Godel's read models: the cost ledger, health and their metrics.
