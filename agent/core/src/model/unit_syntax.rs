//! Reads a unit file's lines and values as systemd does. What it would ignore gives `None`; see systemd.syntax(7).

use super::parse_time;

/// The keys and values in one section, in their order.
pub fn assignments(text: &str, section: &str) -> Vec<(String, String)> {
    let (mut found, mut is_inside, mut joined) = (Vec::new(), false, String::new());
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    for line in lines.chain([""]) {
        joined += line;
        if (joined.len() - joined.trim_end_matches('\\').len()) % 2 == 1 {
            joined.pop();
            joined.push(' ');
            continue;
        }
        let whole = std::mem::take(&mut joined);
        if let Some(heading) = whole.trim().strip_prefix('[') {
            is_inside = heading.strip_suffix(']') == Some(section);
        } else if let Some((key, value)) = whole.split_once('=').filter(|_| is_inside) {
            found.push((key.trim().to_owned(), value.trim().to_owned()));
        }
    }
    found
}

/// In C's spelling, where a leading zero means octal.
pub fn number(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    match (text.strip_prefix("0x"), text.starts_with('0')) {
        (Some(digits), _) => u64::from_str_radix(digits, 16).ok(),
        (None, is_octal) => u64::from_str_radix(text, if is_octal { 8 } else { 10 }).ok(),
    }
}

/// A percentage, in ten-thousandths.
pub fn permyriad(text: &str) -> Option<u64> {
    let signs = [('%', 2), ('‰', 1), ('‱', 0)];
    let (amount, places) = signs.into_iter().find_map(|(sign, places)| Some((text.strip_suffix(sign)?, places)))?;
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let is_plain = fraction.len() <= places && fraction.bytes().all(|it| it.is_ascii_digit()) && !amount.ends_with('.');
    let fraction = format!("0{fraction:0<places$}").parse::<u64>().ok().filter(|_| is_plain)?;
    number(whole)?.checked_mul(10u64.pow(places as u32))?.checked_add(fraction).filter(|it| *it <= i32::MAX as u64)
}

/// Like `1G 512M`. The suffixes are single capitals, and each is smaller than the last. `K` stands for `base`.
pub fn size(text: &str, base: u64) -> Option<u64> {
    const SUFFIXES: [&str; 8] = ["E", "P", "T", "G", "M", "K", "B", ""];
    let (mut rest, mut sum, mut first_allowed) = (text, 0u64, 0);
    while !rest.is_empty() {
        let start = rest.trim_start().trim_start_matches('+');
        let (amount, after) =
            start.split_at(start.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(start.len()));
        let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
        let (whole, fraction) = (whole.parse::<u64>().ok()?, format!("0.{fraction}0").parse::<f64>().ok()?);
        let index = (first_allowed..SUFFIXES.len()).find(|index| after.trim_start().starts_with(SUFFIXES[*index]))?;
        let factor = base.pow(6u32.saturating_sub(index as u32));
        sum = sum.checked_add(whole.checked_mul(factor)?)?.checked_add((fraction * factor as f64) as u64)?;
        (rest, first_allowed) = (&after.trim_start()[SUFFIXES[index].len()..], index + 1);
    }
    Some(sum)
}

/// A bare number is seconds.
pub fn micros(text: &str) -> Option<u64> {
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
    let is_systemds = !text.contains(char::is_uppercase);
    parse_time(&format!("{text}{unit}")).ok().filter(|_| is_systemds).map(|time| time.as_micros() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_shares_are_read_only_as_systemd_spells_them() {
        let sizes = ["32M", "1G 512M", "1.5 K", "7", "32MB", "32m", "32Mi", "1K 1M", "-1"].map(|text| size(text, 1024));
        assert_eq!(sizes, [Some(32 << 20), Some(1536 << 20), Some(1536), Some(7), None, None, None, None, None]);
        let shares = ["20%", "0.5%", "30.25%", "5‰", "20", "0.125%", "20 %", "1.%"].map(permyriad);
        assert_eq!(shares, [Some(2000), Some(50), Some(3025), Some(50), None, None, None, None]);
    }

    #[test]
    fn only_whole_lines_of_the_section_count() {
        let text = "A=0\n[Service]\nExecStart=x \\\n# note\n  B=1\n C = 2\n;D=3\n[Install]\nE=4\n[service]\nF=5";
        let keys = Vec::from_iter(assignments(text, "Service").into_iter().map(|(key, _)| key));
        assert_eq!(keys, ["ExecStart", "C"]);
    }
}
