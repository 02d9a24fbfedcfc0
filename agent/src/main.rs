//! cgflex: soft and hard CPU and memory limits on cgroup v2.
//!
//! `units`, `config`, `limits`, `policy`, `plan` and `control` are pure. `cgroup`, `probe` and
//! `journal` are the edges, `enforce` makes every write, and `daemon` and `cli` tie them together.

mod advice;
mod cgroup;
mod cli;
mod config;
mod control;
mod daemon;
mod enforce;
mod export;
mod journal;
mod knob;
mod limits;
mod load;
mod logging;
mod path;
mod plan;
mod policy;
mod probe;
mod problem;
mod status;
mod systemd;
#[cfg(test)]
mod testing;
mod title;
mod units;

fn main() -> std::process::ExitCode {
    cli::main()
}
