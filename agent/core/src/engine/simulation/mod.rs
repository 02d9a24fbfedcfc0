//! The whole engine on a simulated host, where anything can happen between any two of its calls.

mod controls;
mod host;
mod kernel;
mod machine;
mod properties;
mod rules;
mod world;
