//! How figures are spelled in advice.

/// Cores, to two decimals, or three for a sliver.
pub fn cores(cores: f64) -> String {
    let text = if cores < 0.1 { format!("{cores:.3}") } else { format!("{cores:.2}") };
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// To a figure that a person would write.
pub fn round_up(cores: f64) -> f64 {
    let steps_in_a_core = if cores < 0.2 { 100.0 } else { 20.0 };
    (cores * steps_in_a_core - 1e-9).ceil().max(1.0) / steps_in_a_core
}

/// As a config spells it, rounded up.
pub fn mebibytes(bytes: u64) -> String {
    format!("{}MiB", bytes.div_ceil(1 << 20))
}

/// To about three figures.
pub fn size(bytes: f64) -> String {
    match bytes / 1024.0 {
        kib @ ..1000.0 => format!("{kib:.0} KiB"),
        kib @ ..10_240.0 => format!("{:.1} MiB", kib / 1024.0),
        kib @ ..1_024_000.0 => format!("{:.0} MiB", kib / 1024.0),
        kib => format!("{:.1} GiB", kib / 1024.0 / 1024.0),
    }
}

pub fn rate(bytes_per_second: f64) -> String {
    format!("{}/s", size(bytes_per_second))
}

pub fn per_second(wait: f64) -> String {
    format!("{:.0} ms each second", wait * 1e3)
}

pub fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

/// As a string of TOML.
pub fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if crate::model::printable(&c.to_string()) != c.to_string() => format!("\\u{:04x}", c as u32),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
