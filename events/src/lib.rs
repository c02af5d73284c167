//! Godel's vocabulary: ids, money, quantities, commands, events and errors.
