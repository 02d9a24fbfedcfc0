//! Reads the kernel's counters.

use super::Cgroup;
use crate::model::{
    counters::{CpuStat, MemoryStat},
    knob::Knob,
    problem::CgroupResult,
};

fn pairs(text: &str) -> impl Iterator<Item = (&str, u64)> {
    text.lines().filter_map(|line| line.split_once(' ').and_then(|(key, number)| Some((key, number.parse().ok()?))))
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
    some.rsplit_once("total=")?.1.parse().ok().map(seconds)
}

/// Page cache that can be dropped without writing it anywhere.
fn parse_clean_cache(text: &str) -> u64 {
    let sum = |keys: [&str; 2]| pairs(text).filter(|(key, _)| keys.contains(key)).map(|(_, bytes)| bytes).sum::<u64>();
    sum(["active_file", "inactive_file"]).saturating_sub(sum(["file_dirty", "file_writeback"]))
}

impl Cgroup {
    pub fn cpu_stat(&self) -> CgroupResult<CpuStat> {
        Ok(self.read("cpu.stat", |text| Some(parse_cpu(text)))?.unwrap_or_default())
    }

    pub fn cpu_stall_seconds(&self) -> CgroupResult<Option<f64>> {
        self.read("cpu.pressure", parse_stall)
    }

    pub fn memory_usage(&self) -> CgroupResult<Option<u64>> {
        self.read("memory.current", |text| text.parse().ok())
    }

    pub fn clean_cache(&self) -> CgroupResult<u64> {
        Ok(self.read("memory.stat", |text| Some(parse_clean_cache(text)))?.unwrap_or(0))
    }

    /// `None` without the memory controller.
    pub fn memory_stat(&self) -> CgroupResult<Option<MemoryStat>> {
        let Some(usage_bytes) = self.memory_usage()? else { return Ok(None) };
        let bytes = |knob| Ok(self.knob(knob)?.and_then(|value| value.bound().amount()));
        let events = |text: &str| Some(pairs(text).map(|(event, count)| (event.to_owned(), count)).collect());
        Ok(Some(MemoryStat {
            usage_bytes,
            request_bytes: bytes(Knob::MemoryLow)?.filter(|bytes| *bytes > 0),
            high_bytes: bytes(Knob::MemoryHigh)?,
            limit_bytes: bytes(Knob::MemoryMax)?,
            stall_seconds: self.read("memory.pressure", parse_stall)?,
            events: self.read("memory.events", events)?.unwrap_or_default(),
        }))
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
    fn stall_time_is_that_of_some_task() {
        assert_eq!(parse_stall("some avg10=0.00 total=2500000\nfull avg10=0.00 total=1"), Some(2.5));
    }

    #[test]
    fn dirty_and_shared_pages_are_not_clean_cache() {
        let text =
            "anon 900\nfile 700\nshmem 200\nfile_dirty 50\nfile_writeback 10\ninactive_file 400\nactive_file 100";
        assert_eq!(parse_clean_cache(text), 440);
    }
}
