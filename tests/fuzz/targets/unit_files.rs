//! Any unit file gives values that the kernel would take.

#![no_main]

use cgflex_core::model::{CgroupPath, Knob, Unit, UnitFile, UnitFiles};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = UnitFile { path: String::new(), name: String::new(), is_runtime: false, text: text.to_owned() };
    let unit = Unit::of(&CgroupPath::new("a.service")).expect("a unit's name");
    let quota = UnitFiles::of(&unit, &[file], (8 << 30, 4096), &|_| vec![Default::default()])
        .own
        .get(&Knob::CpuMax)
        .and_then(|it| it.bandwidth());
    assert!(
        quota.is_none_or(|it| (1000..=1_000_000).contains(&it.period) && it.quota.amount().is_none_or(|it| it >= 1000))
    );
});
