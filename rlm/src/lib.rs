//! Recursive language models. A model writes Python; the Python runs in a sandbox, holds a context
//! too large for the model, and calls models and child runs from there.

pub mod context;
pub mod driver;
pub mod model;
pub mod prompt;
pub mod repl;
pub mod reply;
pub mod sandbox;
pub mod search;
