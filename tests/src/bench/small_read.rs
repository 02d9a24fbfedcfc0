//! What the probe adds to one request to a disk.

use super::Figure;
use crate::{Agent, Cgroup, Load, SlowDisk, Speed, rule};

pub fn measure() -> Vec<(Figure, f64)> {
    let (disk, reader) = (SlowDisk::new("instant", Speed::INSTANT), Cgroup::create("reader").with_controllers("+io"));
    let load = Load::SmallReads { device: disk.device().into(), reads: 4000 };
    // The least of several, since the other CPU's instructions move the clock too.
    let nanos_per_read = || (0..5).map(|_| reader.spawn(load.clone()).nanos_per_read()).fold(f64::INFINITY, f64::min);
    let bare = nanos_per_read();
    let agent = Agent::start(&rule("reader", ""));
    assert_eq!(agent.metrics().value("probe_up", &[]), 1.0, "the probe did not load");
    vec![(Figure::BareRead, bare), (Figure::AddedByProbe, nanos_per_read() - bare)]
}
