//! Any text gives a quantity that reads back as itself, or an error.

#![no_main]

use cgflex_core::model::{
    Knob, Milli, parse_bytes, parse_count, parse_cpu, parse_rate, parse_ratio, parse_time, show_micros,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(cores) = parse_cpu(text, Milli(4000)) {
        assert_eq!(parse_cpu(&cores.to_string(), Milli(4000)), Ok(cores));
    }
    if let Ok(time) = parse_time(text) {
        assert_eq!(parse_time(&show_micros(time.as_micros() as u64)), Ok(time));
    }
    for knob in [Knob::CpuMax, Knob::MemoryMax] {
        assert!(knob.value_in(text).is_none_or(|value| knob.value_in(&value.to_string()) == Some(value)));
    }
    _ = (parse_bytes(text, 8 << 30), parse_ratio(text), parse_count(text), parse_rate(text));
});
