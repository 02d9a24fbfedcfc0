//! Helpers for testing and measuring the built `cgflex` binary from outside.
//!
//! They panic with a message rather than return errors, and clean up when dropped.
//!
//! ```ignore
//! let group = Cgroup::create("api");
//! let _agent = Agent::start(&rule("api", "cpu.limit = 0.5"));
//! let _load = group.spawn(Load::Spin { threads: 2 });
//! group.assert_uses(0.5);
//! ```
//!
//! Whatever changes a cgroup or a mount refuses to run outside a guest, and there the agent is
//! always started with `--dry-run`.

pub mod accuracy;
mod agent;
pub mod arrivals;
pub mod bench;
pub mod cfs;
mod cgroup;
mod disk;
pub mod fleet;
pub mod grafana;
pub mod http;
mod metrics;
pub mod modules;
pub mod pods;
mod process;
mod prometheus;
pub mod releases;
mod seed;
mod shell;
mod slow_disk;
pub mod surface;
mod system;
mod wait;
mod watch;
mod workload;

pub use agent::{Agent, DEFAULT_HISTORY_DIR, Launch, Outcome, cgflex, rule};
pub use cgroup::{Cgroup, cores_of};
pub use disk::Disk;
pub use metrics::{Metrics, Sample};
pub use modules::load_module;
pub use nix::sys::signal::Signal;
pub use process::Process;
pub use prometheus::Prometheus;
pub use seed::{SEED_VARIABLE, seed};
pub use shell::shell;
pub use slow_disk::{Filesystem, SlowDisk, Speed};
pub use system::{
    GUEST_MARKER, cpus, drop_capabilities, idle_seconds, in_guest, kernel_release, kernel_version, require_guest,
    run_first, set_scheduler,
};
pub use wait::{PATIENCE, assert_steady, eventually, holds_for, millis, seconds, within};
pub use watch::{Watch, Write};
pub use workload::{Load, Stream, Workload};

pub const MIB: u64 = 1 << 20;
