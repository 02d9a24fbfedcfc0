//! Every decision that cgflex makes. Nothing here uses a clock, a file, a socket or a thread.

pub mod engine;
pub mod model;
pub mod report;
pub mod spec;
pub mod tuner;
