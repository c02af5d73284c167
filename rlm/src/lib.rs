//! Recursive language models. A model writes Python; the Python runs in a sandbox, holds a context
//! too large for the model, and calls models and child runs from there.

pub mod context;
pub mod model;
pub mod sandbox;
