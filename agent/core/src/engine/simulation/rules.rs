//! The rules that simulated configs are made of, and what each should come to. The figures are spelled out here, so
//! that the engine is not judged by its own specs.

use std::sync::Arc;

use crate::{
    model::{CgroupPath, Knob, MIB, Value},
    spec::{Policy, testing::policy},
};

pub const POD: &str = "/kubepods/pod1";
pub const CONTAINER: &str = "/kubepods/pod1/0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
pub const PATHS: [&str; 7] = ["apps", "apps/a", "apps/b", "made/c", "system.slice/d.service", POD, CONTAINER];
const PATTERNS: [&str; 4] = ["apps/a", "apps/*", "made/c", "system.slice/d.service"];
pub const RELAX: u64 = 3;
pub const STARTUP_CORES: u64 = 3;
pub const MEMORY_MIB: [u64; 3] = [64, 128, 512];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cpu {
    Unset,
    /// In tenths of a core.
    Strict(u64),
    Bursting(u64),
    Elastic(u64),
    Inherit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub cpu: Cpu,
    pub memory_mib: Option<u64>,
    pub kill_to_fit: bool,
    pub yields: bool,
    /// A start-up loan, which is over by the time that the host is quiet.
    pub has_startup: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules(pub [Option<Rule>; PATTERNS.len()], pub Pods);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pods {
    #[default]
    Unwatched,
    Observed,
    Relaxed,
}

impl Rules {
    pub fn policy(&self) -> Arc<Policy> {
        let table = |(rule, pattern): (&Option<Rule>, &str)| {
            let (Rule { cpu, memory_mib, kill_to_fit, yields, has_startup }, create) = ((*rule)?, pattern == "made/c");
            let cpu = match cpu {
                Cpu::Unset => String::new(),
                Cpu::Strict(tenths) => format!("cpu.limit = '{tenths}00m'"),
                Cpu::Bursting(tenths) => format!("cpu.limit = '{tenths}00m'\ncpu.burst = '{tenths}0ms'"),
                Cpu::Elastic(tenths) => format!("cpu.request = 0.2\ncpu.limit = '{tenths}00m'"),
                Cpu::Inherit => format!("cpu.request = 'inherit'\ncpu.relax = {RELAX}"),
            };
            let cpu = if has_startup {
                format!("{cpu}\ncpu.startup_limit = {STARTUP_CORES}\ncpu.startup_for = '2s'")
            } else {
                cpu
            };
            let memory = memory_mib.map(|mib| format!("memory.limit = '{mib}MiB'\nmemory.kill_to_fit = {kill_to_fit}"));
            let memory = memory.unwrap_or_default() + if yields { "" } else { "\non_conflict = 'enforce'" };
            Some(format!("[[group]]\nname = '{pattern}'\ncgroup = '{pattern}'\ncreate = {create}\n{cpu}\n{memory}\n"))
        };
        let pods = match self.1 {
            Pods::Unwatched => String::new(),
            Pods::Observed => "[kubernetes]".to_owned(),
            Pods::Relaxed => format!(
                "[[group]]\nname = 'p'\npod.name = '*'\ncpu.request = 'inherit'\ncpu.relax = {RELAX}\n[kubernetes]"
            ),
        };
        Arc::new(policy(&(self.0.iter().zip(PATTERNS).filter_map(table).collect::<String>() + &pods)))
    }

    pub fn of(&self, path: &CgroupPath) -> Option<Rule> {
        match path.as_str() {
            "/apps/a" => self.0[0].or(self.0[1]),
            "/apps/b" => self.0[1],
            "/made/c" => self.0[2],
            "/system.slice/d.service" => self.0[3],
            CONTAINER if self.1 != Pods::Unwatched => {
                let cpu = if self.1 == Pods::Relaxed { Cpu::Inherit } else { Cpu::Unset };
                Some(Rule { cpu, memory_mib: None, kill_to_fit: false, yields: false, has_startup: false })
            }
            _ => None,
        }
    }
}

impl Rule {
    /// The value that a knob has when the host is quiet, if the rule alone decides that.
    pub fn settled(&self, knob: Knob) -> Option<Value> {
        match (knob, self.cpu) {
            (Knob::CpuMax, Cpu::Strict(tenths) | Cpu::Bursting(tenths) | Cpu::Elastic(tenths)) => {
                Some(Value::quota(tenths * 10_000, 100_000))
            }
            (Knob::CpuBurst, Cpu::Bursting(tenths)) => Some(Value::number(tenths * 10_000)),
            (Knob::CpuWeight, Cpu::Elastic(_)) => Some(Value::number(20)),
            (Knob::MemoryMax, _) => self.memory_mib.map(|mib| Value::bytes(mib * MIB)),
            _ => None,
        }
    }
}
