//! Any history can be read and advised on. Each line gets its checksum here, or none would pass that.

#![no_main]

#[allow(dead_code, reason = "only the parser is fuzzed")]
#[path = "../../../agent/src/host/history.rs"]
mod history;

use cgflex_core::{
    report::{
        self, Form,
        status::{RuleStatus, Status},
    },
    spec::{Policy, allocation, config::Machine},
};

const MACHINE: Machine = Machine { cpus: 4, millicores: 4000, memory: 8 << 30, page_size: 4096 };

libfuzzer_sys::fuzz_target!(|text: &str| {
    history::parse(text.as_bytes());
    let line = |line: &str| Some(format!("{}{1}\n", history::checksum(line.get(9..)?.as_bytes()), &line[9..]));
    let mut history = history::parse(text.lines().filter_map(line).collect::<String>().as_bytes()).history;
    history.append(history.clone());
    let policy =
        Policy::from_texts("[[group]]\nname = 'all'\ncgroup = '**'".into(), MACHINE).0.expect("a valid config");
    let rules = vec![RuleStatus { name: "all".into(), pattern: "/**".into(), ..RuleStatus::default() }];
    let mut status = Status { rules, ..Status::default() };
    status.host.allocation = allocation::of_host(&policy.config.host, &policy.exact_specs());
    let today = history.0.values().find_map(|past| past.days.last()).map_or(0, |(day, _)| *day);
    _ = [Form::Whole, Form::Fragment].map(|form| report::recommend(&status, &policy, &history, today, form));
});
