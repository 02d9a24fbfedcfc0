//! The whole engine on a simulated host, where anything can happen between any two of its effects.

mod agent;
mod controls;
mod kernel;
mod properties;
mod rules;
mod world;
