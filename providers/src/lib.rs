//! Godel's sandboxes: making them, talking to them and keeping what they produce.

mod blobs;
mod seal;

pub use blobs::Blobs;
pub use seal::Sealer;
