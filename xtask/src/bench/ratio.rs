//! A figure of cgflex divided by a rival's, and its target.

use std::fmt;

pub struct Ratio {
    /// `None` while runs are missing.
    pub value: Option<f64>,
    pub target: Option<Bound>,
}

impl Ratio {
    fn is_missed(&self) -> bool {
        self.value.zip(self.target).is_some_and(|(value, target)| !target.admits(value))
    }

    pub fn cell(&self) -> String {
        let value = match self.value {
            Some(value) if self.is_missed() => format!("**{value:.2}**"),
            Some(value) => format!("{value:.2}"),
            None => "-".to_owned(),
        };
        self.target.map_or_else(|| value.clone(), |target| format!("{value} ({target})"))
    }
}

pub fn verdict(ratios: &[Ratio]) -> &'static str {
    if ratios.iter().any(Ratio::is_missed) {
        "**missed**"
    } else if ratios.iter().all(|ratio| ratio.value.is_some()) {
        "met"
    } else {
        "runs missing"
    }
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

impl Bound {
    pub fn admits(self, ratio: f64) -> bool {
        match self {
            Self::AtMost(most) => ratio <= most,
            Self::AtLeast(least) => ratio >= least,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtMost(most) => write!(formatter, "≤ {most}"),
            Self::AtLeast(least) => write!(formatter, "≥ {least}"),
        }
    }
}
