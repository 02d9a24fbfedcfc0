//! From the engine's state to a status, and from that to metrics and to words for a person. Nothing here is read
//! back by the engine.

mod cause;
mod declared;
pub mod diff;
mod explain;
pub mod fleet;
pub mod hunger;
pub mod metrics;
mod names;
pub mod orders;
pub mod pod_events;
pub mod pressure;
mod recent;
mod recommend;
mod remedy;
pub mod snapshot;
pub mod status;
#[cfg(test)]
mod tests;
mod words;

pub use cause::Cause;
pub use explain::{explain, holdup};
pub use names::{find, find_living_or_ended};
pub use recommend::{Form, recommend};
pub use words::{cores, size, span};
