//! Quantities as people type them, parsed without floating point so that `0.29` stays `0.29`.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::Problem;

pub const MIB: u64 = 1 << 20;
/// The lowest limit on a disk, in bytes a second.
pub const LEAST_RATE: u64 = 64 << 10;
/// Far beyond any host, and small enough that every quota fits the kernel's range.
const MOST_CORES: u64 = 1_000_000;
const MOST_BYTES: u64 = 1 << 60;
const MOST_MICROS: u64 = 366 * 24 * 3600 * 1_000_000;
const BINARY_PREFIXES: [char; 5] = ['k', 'm', 'g', 't', 'p'];

/// A number with three decimals: cores, or a ratio.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Milli(pub u64);

impl Milli {
    pub const ONE: Self = Self(1000);

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// `amount` times this, rounded down.
    pub fn of(self, amount: u64) -> u64 {
        u64::try_from(u128::from(amount) * u128::from(self.0) / 1000).unwrap_or(u64::MAX)
    }
}

impl fmt::Display for Milli {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.pad(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// A bound that may be lifted. `Max` compares above every amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Bound<T> {
    At(T),
    #[display("{}", "max")]
    Max,
}

impl<T> Bound<T> {
    pub fn amount(self) -> Option<T> {
        match self {
            Self::At(amount) => Some(amount),
            Self::Max => None,
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Bound<U> {
        self.amount().map_or(Bound::Max, |amount| Bound::At(convert(amount)))
    }
}

/// `digits` x 10^`exponent`, followed by a unit in lower case.
struct Quantity {
    digits: u128,
    exponent: i32,
    unit: String,
}

impl Quantity {
    fn parse(text: &str, example: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let malformed = || Problem::new(format!("{text:?} is not a number"), format!("write it like {example}"));
        // Elsewhere -1 means no limit, so its size is no guess at what is meant.
        if text.starts_with('-') {
            let remedy = "write the amount that you want, or \"max\" where no limit is meant";
            return Err(Problem::new(format!("{text} is negative"), remedy));
        }
        if text.contains(',') {
            let guess = without_commas(text).map(|meant| format!("write {meant:?}; ")).unwrap_or_default();
            let remedy = format!("{guess}a point marks decimals, and thousands take no mark");
            return Err(Problem::new(format!("{text:?} has a comma"), remedy));
        }
        let unsigned = text.strip_prefix('+').unwrap_or(text).to_lowercase();
        if matches!(unsigned.as_str(), "nan" | "inf" | "infinity" | "unlimited" | "none") {
            let remedy = format!("write it like {example}, or \"max\" where no limit is meant");
            return Err(Problem::new(malformed().cause, remedy));
        }
        let (number, rest) =
            unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
        let (power, unit) = match rest.strip_prefix('e').and_then(|power| power.parse::<i16>().ok()) {
            Some(power) => (power, ""),
            None => (0, rest.trim()),
        };
        let exponent = i32::from(power) - i32::try_from(fraction.len()).map_err(|_| malformed())?;
        Ok(Self { digits, exponent, unit: unit.to_owned() })
    }

    /// The value x `factor` / `divisor` rounded down, and whether that was exact. `None` past `most`.
    fn scaled(&self, factor: u64, divisor: u64, most: u64) -> Option<(u64, bool)> {
        let power = 10u128.checked_pow(self.exponent.unsigned_abs())?;
        let (up, down) = if self.exponent < 0 { (1, power) } else { (power, 1) };
        let numerator = self.digits.checked_mul(factor.into())?.checked_mul(up)?;
        let denominator = down.checked_mul(divisor.into())?;
        let value = u64::try_from(numerator / denominator).ok().filter(|value| *value <= most)?;
        Some((value, numerator % denominator == 0))
    }

    fn thousandths(&self, text: &str, factor: u64) -> Result<Milli, Problem> {
        match self.scaled(factor, 1, MOST_CORES * 1000) {
            Some((value, true)) => Ok(Milli(value)),
            Some((0, false)) => {
                Err(Problem::new(format!("{} is finer than 0.001", text.trim()), "write at least 0.001"))
            }
            Some((value, false)) => Err(Problem::new(
                format!("{} is finer than 0.001", text.trim()),
                format!("write {} or {}", Milli(value), Milli(value + 1)),
            )),
            None => Err(out_of_range(text, &MOST_CORES.to_string())),
        }
    }

    fn unknown_unit(&self, units: &str) -> Problem {
        Problem::new(format!("{:?} is not a unit here", self.unit), format!("use {units}"))
    }
}

fn out_of_range(text: &str, most: &str) -> Problem {
    Problem::new(format!("{} is out of range", text.trim()), format!("write a value from 0 to {most}"))
}

fn bytes_in(unit: &str) -> Option<u64> {
    let prefix = unit.strip_suffix('b').unwrap_or(unit);
    let mut letters = prefix.chars();
    let Some(first) = letters.next() else { return Some(1) };
    let step = BINARY_PREFIXES.iter().position(|prefix| *prefix == first)?;
    matches!(letters.as_str(), "" | "i").then(|| 1 << (10 * (step + 1)))
}

/// The kernel's word for no limit, or systemd's.
pub fn is_unlimited(text: &str) -> bool {
    ["max", "infinity"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

pub fn parse_bound<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, Problem>) -> Result<Bound<T>, Problem> {
    if is_unlimited(text) { Ok(Bound::Max) } else { parse(text).map(Bound::At) }
}

pub fn parse_cores(text: &str) -> Result<Milli, Problem> {
    const FORMS: &str = "1.5, \"1500m\" or \"150%\"";
    let quantity = Quantity::parse(text, FORMS)?;
    let factor = match quantity.unit.as_str() {
        "" | "core" | "cores" | "cpu" | "cpus" | "vcpu" | "vcpus" => 1000,
        "m" | "millicore" | "millicores" => 1,
        "%" => 10,
        unit if bytes_in(unit).is_some() => {
            let remedy = format!("give cores, like {FORMS}");
            return Err(Problem::new(format!("{:?} is a memory size", text.trim()), remedy));
        }
        _ => {
            return Err(
                quantity.unknown_unit("plain cores, \"m\" for thousandths, \"%\" for hundredths or \"% of host\"")
            );
        }
    };
    quantity.thousandths(text, factor)
}

/// The percentage in "25% of host".
fn share_of_host(text: &str) -> Option<&str> {
    let (share, whole) = text.split_at(text.find('%')? + 1);
    let words: Vec<_> = whole.split_whitespace().map(str::to_lowercase).collect();
    (words == ["of", "host"] || words == ["of", "the", "host"]).then_some(share)
}

/// Cores, or a share of the host's.
pub fn parse_cpu(text: &str, host: Milli) -> Result<Milli, Problem> {
    match share_of_host(text).map(parse_ratio).transpose()? {
        None => parse_cores(text),
        Some(share) if share > Milli::ONE => Err(out_of_range(text, "100% of host")),
        Some(share) => Ok(Milli(share.of(host.0))),
    }
}

pub fn parse_ratio(text: &str) -> Result<Milli, Problem> {
    let quantity = Quantity::parse(text, "1.5 or \"150%\"")?;
    match quantity.unit.as_str() {
        "" | "x" => quantity.thousandths(text, 1000),
        "%" => quantity.thousandths(text, 10),
        _ => Err(quantity.unknown_unit("a plain factor, or \"%\"")),
    }
}

pub fn parse_count(text: &str) -> Result<u64, Problem> {
    let quantity = Quantity::parse(text, "100")?;
    match quantity.scaled(1, 1, u32::MAX.into()) {
        _ if !quantity.unit.is_empty() => Err(quantity.unknown_unit("a plain whole number")),
        Some((count, true)) => Ok(count),
        Some((count, false)) => {
            Err(Problem::new(format!("{} is not whole", text.trim()), format!("write {count} or {}", count + 1)))
        }
        None => Err(out_of_range(text, &u32::MAX.to_string())),
    }
}

/// Percent is of `host_bytes`.
pub fn parse_bytes(text: &str, host_bytes: u64) -> Result<u64, Problem> {
    let quantity = Quantity::parse(share_of_host(text).unwrap_or(text), "\"512MiB\" or \"25%\"")?;
    let scaled = if quantity.unit == "%" {
        quantity.scaled(host_bytes, 100, host_bytes).ok_or_else(|| out_of_range(text, "100%"))
    } else {
        let factor = bytes_in(&quantity.unit).ok_or_else(|| quantity.unknown_unit("KiB, MiB, GiB, TiB or %"))?;
        quantity.scaled(factor, 1, MOST_BYTES).ok_or_else(|| out_of_range(text, "1024PiB"))
    };
    let (bytes, _) = scaled?;
    if quantity.unit.is_empty() && quantity.digits != 0 && bytes < MIB {
        let number = text.trim();
        let cause = format!("{number} with no unit means bytes, which is not zero and under 1 MiB");
        let remedy = format!("add the unit that you mean, like \"{number}MiB\" or \"{number}GiB\"");
        return Err(Problem::new(cause, remedy));
    }
    Ok(bytes)
}

/// Bytes in a second. Less than the least would all but freeze whatever touches the disk.
pub fn parse_rate(text: &str) -> Result<u64, Problem> {
    const FORMS: &str = "\"50MiB/s\" or \"50M\"";
    let (text, mut quantity) = (text.trim(), Quantity::parse(text, FORMS)?);
    quantity.unit.retain(|c| !c.is_whitespace());
    let unit = ["/s", "/sec"].iter().find_map(|per| quantity.unit.strip_suffix(per)).unwrap_or(&quantity.unit);
    let factor = bytes_in(unit).ok_or_else(|| quantity.unknown_unit(&format!("bytes in a second, like {FORMS}")))?;
    // Vendors write megabits so, and the limit would be eight times what was meant.
    if ["Kb", "Mb", "Gb"].iter().any(|bits| text.contains(bits)) && text.contains('/') {
        return Err(Problem::new(format!("{text:?} may mean bits"), format!("give bytes, like {FORMS}")));
    }
    let (bytes, _) = quantity.scaled(factor, 1, MOST_BYTES).ok_or_else(|| out_of_range(text, "1024PiB/s"))?;
    if bytes < LEAST_RATE {
        let cause = format!("{text} is under {}, which would all but freeze the workload", show_rate(LEAST_RATE));
        return Err(Problem::new(cause, format!("write it like {FORMS}, or \"max\" where no limit is meant")));
    }
    Ok(bytes)
}

pub fn show_rate(bytes_per_second: u64) -> String {
    format!("{}/s", show_bytes(bytes_per_second))
}

pub fn parse_time(text: &str) -> Result<Duration, Problem> {
    const FORMS: &str = "\"50ms\", \"1.5s\" or \"1h 30min\"";
    let (text, first) = (text.trim(), Quantity::parse(text, FORMS)?);
    match first.unit.as_str() {
        "" if first.digits == 0 => return Ok(Duration::ZERO),
        "" => {
            let remedy = format!("write \"{text}us\", \"{text}ms\" or \"{text}s\"");
            return Err(Problem::new(format!("{text} has no unit"), remedy));
        }
        _ => {}
    }
    // In lower case, "M" is a minute and not a month.
    let spelled = text.trim_start_matches('+').to_lowercase().replace('μ', "µ");
    let time = humantime::parse_duration(&tidy_decimals(&spelled))
        .map_err(|error| Problem::new(format!("{text:?} is not a time ({error})"), format!("write it like {FORMS}")))?;
    match time.as_micros() {
        micros if micros > MOST_MICROS.into() => Err(out_of_range(text, "a year")),
        _ if time.subsec_nanos().is_multiple_of(1000) => Ok(time),
        micros => Err(Problem::new(format!("{text} is finer than a microsecond"), format!("write \"{micros}us\""))),
    }
}

/// ".5s" and "5.s" lack a digit that the library needs.
fn tidy_decimals(text: &str) -> String {
    let Some((whole, rest)) = text.split_once('.') else { return text.to_owned() };
    let point = if rest.starts_with(|c: char| c.is_ascii_digit()) { "." } else { "" };
    format!("0{whole}{point}{rest}")
}

/// What a number with commas means, if that is plain. "1,024" can be a thousand times "1,024".
pub fn without_commas(text: &str) -> Option<String> {
    let parts: Vec<_> = text.split(',').collect();
    let is_thousands = |part: &&str| part.bytes().take_while(u8::is_ascii_digit).count() == 3;
    match parts[..] {
        [_] => Some(text.to_owned()),
        [whole, fraction] if !text.contains('.') && (whole == "0" || !is_thousands(&fraction)) => {
            Some(format!("{whole}.{fraction}"))
        }
        [_, _, _, ..] if parts[1..].iter().all(is_thousands) => Some(parts.concat()),
        _ => None,
    }
}

/// To three decimals, in the largest unit that fits.
pub fn show_bytes(bytes: u64) -> String {
    let step = (bytes.max(1).ilog2() as usize / 10).min(BINARY_PREFIXES.len());
    let amount = Milli(((u128::from(bytes) * 1000) >> (10 * step)) as u64);
    match step {
        0 => format!("{bytes}B"),
        _ => format!("{amount}{}iB", BINARY_PREFIXES[step - 1].to_ascii_uppercase()),
    }
}

pub fn show_micros(micros: u64) -> String {
    if micros >= 1_000_000 && micros.is_multiple_of(1000) {
        format!("{}s", Milli(micros / 1000))
    } else {
        format!("{}ms", Milli(micros))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::testing::seeded;

    const HOST: u64 = 8 << 30;

    #[test]
    fn cores_in_every_spelling() {
        for text in ["1.5", " 1.5 ", "1500m", "1500 M", "150%", "+1.50", "15e-1", "1.5 cores", "1.5CPUs", "1.5\u{a0}"] {
            assert_eq!(parse_cores(text), Ok(Milli(1500)), "{text}");
        }
        assert_eq!(parse_cores("0.29"), Ok(Milli(290)));
        assert_eq!([" MAX", "infinity"].map(|text| parse_bound(text, parse_cores).unwrap()), [Bound::Max; 2]);
    }

    #[test]
    fn bytes_in_every_spelling() {
        for text in ["536870912", "512m", "512M", "512MB", "512Mi", "512 MiB", "512mib", "0.5G", "6.25%", "524288k"] {
            assert_eq!(parse_bytes(text, HOST), Ok(512 * MIB), "{text}");
        }
        assert_eq!(parse_bytes("0", HOST), Ok(0));
    }

    #[test]
    fn times_in_every_spelling() {
        for (text, micros) in [("50ms", 50_000), ("1.5 S", 1_500_000), ("2m", 120_000_000), ("250us", 250), ("0", 0)] {
            assert_eq!(parse_time(text), Ok(Duration::from_micros(micros)), "{text}");
        }
    }

    #[test]
    fn times_as_systemd_spells_them() {
        for (text, seconds) in [("1m30s", 90), ("1h 30min", 5400), ("5 minutes", 300), ("1d", 86_400), ("2M", 120)] {
            assert_eq!(parse_time(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert_eq!([".5s", "+0.5 sec", "500.ms"].map(|text| parse_time(text).unwrap().as_millis()), [500; 3]);
    }

    #[test]
    fn a_remedy_proposes_a_value_only_where_one_is_plainly_meant() {
        for text in ["1,024M", "1.024,5M", "1,024.5M", "-1", "-512M"] {
            let remedy = parse_bytes(text, HOST).unwrap_err().remedy;
            assert!(!remedy.contains(|c: char| c.is_ascii_digit()), "{text}: {remedy}");
        }
        let meant = ["1,5G", "0,250", "1,048,576"].map(|text| without_commas(text).unwrap());
        assert_eq!(meant, ["1.5G", "0.250", "1048576"]);
    }

    #[test]
    fn mistakes_get_the_spelling_that_is_meant() {
        let cases = [
            (parse_cores("0,5").err(), "\"0.5\""),
            (parse_cores("-1").err(), "\"max\""),
            (parse_cores("nan").err(), "1.5"),
            (parse_cores("200Mi").err(), "memory size"),
            (parse_cores("2G").err(), "memory size"),
            (parse_cores("0.0005").err(), "at least 0.001"),
            (parse_cores("1.2.3").err(), "not a number"),
            (parse_bytes("512", HOST).err(), "\"512MiB\""),
            (parse_bytes("0.5", HOST).err(), "\"0.5MiB\""),
            (parse_bytes("1,5G", HOST).err(), "\"1.5G\""),
            (parse_bytes("101%", HOST).err(), "100%"),
            (parse_bytes("5 cores", HOST).err(), "MiB"),
            (parse_time("100").err(), "\"100ms\""),
            (parse_count("1.5").err(), "1 or 2"),
        ];
        for (problem, hint) in cases {
            let said = problem.expect(hint).to_string();
            assert!(said.contains(hint), "{said} lacks {hint}");
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn cores_round_trip(millis in 0..=MOST_CORES * 1000) {
            prop_assert_eq!(parse_cores(&Milli(millis).to_string()), Ok(Milli(millis)));
            prop_assert_eq!(parse_cores(&format!("{millis}m")), Ok(Milli(millis)));
        }

        #[test]
        fn times_round_trip(micros in 0..=MOST_MICROS) {
            prop_assert_eq!(parse_time(&show_micros(micros)), Ok(Duration::from_micros(micros)));
        }

        #[test]
        fn bytes_round_trip(count in 0..1024u64, step in 0..=5u32) {
            let bytes = count << (10 * step);
            prop_assert_eq!(parse_bytes(&show_bytes(bytes), HOST), Ok(bytes));
        }

        #[test]
        fn any_text_gives_a_value_or_a_remedy(text in "\\PC{0,12}|[-+]?[0-9]{0,45}[.,]?[0-9]{0,45}(e-?[0-9]{1,6})? ?[a-zA-Z%]{0,3}") {
            let problems = [
                parse_cores(&text).err(),
                parse_ratio(&text).err(),
                parse_count(&text).err(),
                parse_bytes(&text, HOST).err(),
                parse_time(&text).err(),
            ];
            prop_assert!(problems.iter().flatten().all(|problem| !problem.remedy.is_empty()));
        }
    }
}
