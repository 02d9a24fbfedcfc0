//! Tests of the built agent on real kernels. `cargo xtask test` boots guests and runs them there,
//! one at a time. Anywhere else they fail before they change anything.

mod churn;
mod compatibility;
mod config;
mod conflicts;
mod cost;
mod crashes;
mod dashboards;
mod discovery;
mod drift;
mod elastic;
mod exec;
mod explain;
mod harness;
mod hosts;
mod kubernetes;
mod loans;
mod memory;
mod metrics;
mod model;
mod modes;
mod pods;
mod probe;
mod protection;
mod refusals;
mod reload;
mod replay;
mod sched_ext;
mod serving;
mod shares;
mod sharing;
mod systemd;
mod top;
mod weights;
