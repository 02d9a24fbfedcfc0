//! The whole engine on a simulated host, where anything can happen between any two of its effects.

mod agent;
mod kernel;
mod properties;
mod rules;
