//! cgflex: soft and hard CPU and memory limits on cgroup v2.
//!
//! Each module imports only from those declared before it. The first five are pure: they use no clock, file,
//! socket or thread. `docs/architecture.md` says what each is for.

mod model;

mod spec;

mod tuner;

mod engine;

mod report;

mod host;

mod daemon;

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
