//! cgflex: soft and hard CPU and memory limits on cgroup v2.
//!
//! The decisions are made in `cgflex_core`. This crate gives them a real host, a daemon and a command line.

mod cli;
mod daemon;
mod host;

fn main() -> std::process::ExitCode {
    cli::main()
}
