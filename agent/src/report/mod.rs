//! From the engine's state to a status, and from that to metrics and to words for a person. Nothing here is read
//! back by the engine.

mod cause;
mod explain;
pub mod metrics;
mod recent;
mod recommend;
pub mod snapshot;
pub mod status;
mod words;

pub use cause::Cause;
pub use explain::{explain, find};
pub use recommend::recommend;
pub use words::{cores, span};
