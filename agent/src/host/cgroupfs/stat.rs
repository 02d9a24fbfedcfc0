//! Reads the kernel's counters.

use std::collections::BTreeSet;

use cgflex_core::model::{CgroupResult, CpuStat, Details, IoLimit, Knob, MemoryStat, Value};

use super::CgroupDir;
use crate::host::machine;

/// A later kernel may add fields to any line.
fn first_number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, u64)> {
    text.lines().filter_map(|line| line.split_once(' ').and_then(|(key, rest)| Some((key, first_number(rest)?))))
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

fn parse_cpu(text: &str) -> CpuStat {
    let mut stat = CpuStat::default();
    for (key, number) in pairs(text) {
        match key {
            "usage_usec" => stat.usage_seconds = Some(seconds(number)),
            "nr_periods" => stat.periods = Some(number),
            "nr_throttled" => stat.throttled_periods = Some(number),
            "throttled_usec" => stat.throttled_seconds = Some(seconds(number)),
            "nr_bursts" => stat.bursts = Some(number),
            "burst_usec" => stat.burst_seconds = Some(seconds(number)),
            _ => {}
        }
    }
    stat
}

fn parse_stall(text: &str) -> Option<f64> {
    let some = text.lines().find(|line| line.starts_with("some "))?;
    first_number(some.split_once(" total=")?.1).map(seconds)
}

/// Bytes that can be freed without swap, since pushing a service into swap is harm too. Shared memory and locked
/// pages count as `file` in `memory.stat`, but are on neither of its lists of file pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reclaimable {
    clean_cache: u64,
    /// Dentries and inodes. Those of open files and of tmpfs are among them and cannot go, so only a try can tell.
    slab: u64,
}

impl Reclaimable {
    pub fn surely(self) -> u64 {
        self.clean_cache
    }

    pub fn at_best(self) -> u64 {
        self.clean_cache + self.slab
    }
}

fn parse_reclaimable(text: &str) -> Reclaimable {
    let sum = |keys: &[&str]| pairs(text).filter(|(key, _)| keys.contains(key)).map(|(_, bytes)| bytes).sum::<u64>();
    let clean_cache = sum(&["active_file", "inactive_file"]).saturating_sub(sum(&["file_dirty", "file_writeback"]));
    Reclaimable { clean_cache, slab: sum(&["slab_reclaimable"]) }
}

/// Reads a list like `0-3,7`.
pub fn parse_cpu_list(text: &str) -> Option<BTreeSet<u32>> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    Some(
        text.split_whitespace()
            .next()?
            .split(',')
            .map(range)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect(),
    )
}

impl CgroupDir {
    pub fn cpu_stat(&self) -> CgroupResult<CpuStat> {
        Ok(self.read("cpu.stat", |text| Some(parse_cpu(text)))?.unwrap_or_default())
    }

    pub fn cpu_stall_seconds(&self) -> CgroupResult<Option<f64>> {
        self.read("cpu.pressure", parse_stall)
    }

    pub fn io_stall_seconds(&self) -> CgroupResult<Option<f64>> {
        self.read("io.pressure", parse_stall)
    }

    pub fn memory_usage(&self) -> CgroupResult<Option<u64>> {
        self.read("memory.current", first_number)
    }

    pub fn reclaimable(&self) -> CgroupResult<Reclaimable> {
        Ok(self.read("memory.stat", |text| Some(parse_reclaimable(text)))?.unwrap_or_default())
    }

    pub fn oom_kills(&self) -> Option<u64> {
        self.count_in("memory.events", "oom_kill")
    }

    pub(super) fn count_in(&self, file: &str, wanted: &str) -> Option<u64> {
        self.read(file, |text| pairs(text).find(|(key, _)| *key == wanted).map(|(_, count)| count)).ok()?
    }

    /// `None` without the cpuset controller.
    pub fn cpus(&self) -> Option<BTreeSet<u32>> {
        self.read("cpuset.cpus.effective", parse_cpu_list).ok()?
    }

    /// `None` without the memory controller.
    pub fn memory_stat(&self) -> CgroupResult<Option<MemoryStat>> {
        let Some(usage_bytes) = self.memory_usage()? else { return Ok(None) };
        let bytes = |knob| Ok(self.knob(knob)?.and_then(|value| value.bound().amount()));
        let protected = |low: Value| low.bound().amount().unwrap_or_else(|| machine::physical_memory().0);
        let events = |text: &str| Some(pairs(text).map(|(event, count)| (event.to_owned(), count)).collect());

        Ok(Some(MemoryStat {
            usage_bytes,
            working_set_bytes: None,
            peak_bytes: self.read("memory.peak", first_number)?,
            request_bytes: self.knob(Knob::MemoryLow)?.map(protected).filter(|bytes| *bytes > 0),
            high_bytes: bytes(Knob::MemoryHigh)?,
            limit_bytes: bytes(Knob::MemoryMax)?,
            stall_seconds: self.read("memory.pressure", parse_stall)?,
            events: self.read("memory.events", events)?.unwrap_or_default(),
        }))
    }

    /// It also fills in the working set, which comes from the same file.
    pub fn details(&self, memory: Option<&mut MemoryStat>) -> CgroupResult<Details> {
        let stat = self.read("memory.stat", |text| Some(text.to_owned()))?.unwrap_or_default();
        let counts = Vec::from_iter(pairs(&stat));
        let sum = |keys: &[&str]| {
            counts.iter().filter(|(key, _)| keys.contains(key)).map(|it| it.1).reduce(u64::saturating_add)
        };
        if let Some(memory) = memory {
            memory.working_set_bytes = sum(&["inactive_file"]).map(|unused| memory.usage_bytes.saturating_sub(unused));
        }
        let limits = self.read_whole("io.max")?.unwrap_or_default();
        let lowest = |limit: IoLimit| {
            limits.split_whitespace().filter_map(|field| field.strip_prefix(&format!("{limit}="))?.parse().ok()).min()
        };
        let tasks = self.read("pids.current", first_number)?;
        Ok(Details {
            cache_bytes: sum(&["active_file", "inactive_file", "slab_reclaimable"]),
            refaults: sum(&["workingset_refault_file", "workingset_refault_anon"]),
            reclaimed_pages: sum(&["pgsteal"]),
            io_stall_seconds: self.io_stall_seconds()?,
            io_limits_bytes_per_second: IoLimit::BYTES.map(lowest),
            tasks_limit: tasks.and_then(|_| self.knob(Knob::PidsMax).ok()??.bound().amount()),
            refused_forks: tasks.and_then(|_| self.count_in("pids.events", "max")),
            tasks,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_the_kernel_lacks_is_not_zero() {
        let stat = parse_cpu("usage_usec 1500000\nnew_key 7\nnr_periods 0");
        assert_eq!((stat.usage_seconds, stat.periods, stat.bursts), (Some(1.5), Some(0), None));
    }

    #[test]
    fn fields_that_a_later_kernel_adds_are_passed_over() {
        assert_eq!(parse_cpu("usage_usec 1500000 7\nnr_periods 3 new=1").usage_seconds, Some(1.5));
        assert_eq!(parse_stall("some avg10=0.00 total=2500000 subtotal=1"), Some(2.5));
        assert_eq!(parse_cpu_list("0-1,4 isolated"), Some([0, 1, 4].into()));
    }

    #[test]
    fn stall_time_is_that_of_some_task() {
        assert_eq!(parse_stall("some avg10=0.00 total=2500000\nfull avg10=0.00 total=1"), Some(2.5));
    }

    #[test]
    fn dirty_and_shared_pages_are_not_clean_cache() {
        let text =
            "anon 900\nfile 700\nshmem 200\nfile_dirty 50\nfile_writeback 10\ninactive_file 400\nactive_file 100";
        assert_eq!(
            parse_reclaimable(&format!("{text}\nslab_reclaimable 30\nslab 70")),
            Reclaimable { clean_cache: 440, slab: 30 }
        );
    }
}
