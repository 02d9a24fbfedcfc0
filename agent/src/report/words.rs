//! How figures are spelled in advice.

/// Cores, to two decimals, or three for a sliver.
pub fn cores(cores: f64) -> String {
    let text = if cores < 0.1 { format!("{cores:.3}") } else { format!("{cores:.2}") };
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
