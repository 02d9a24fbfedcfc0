//! Tests of the built agent on real kernels. `cargo xtask test` boots guests and runs them there,
//! one at a time. Anywhere else they fail before they change anything.

mod config;
mod discovery;
mod elastic;
mod exec;
mod harness;
mod loans;
mod memory;
mod metrics;
mod model;
mod modes;
mod probe;
mod protection;
mod shares;
