//! Every decision that cgflex makes. Nothing here uses a clock, a file, a socket or a thread.
//!
//! A module uses only those that are declared before it.

pub mod model;

pub mod spec;

pub mod port;

pub mod inventory;

pub mod meter;

pub mod tuner;

pub mod guard;

pub mod reconcile;

pub mod units;

pub mod engine;

pub mod report;
