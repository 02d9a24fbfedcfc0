//! Why the tuner changed a quota or a weight, with the figures that decided it.

use super::Id;

/// Waits are in seconds for each second, and use is in cores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// Nothing holds the loan back.
    Room,
    /// Its work never runs out, and a sibling ranks above it.
    Hungry {
        cores: f64,
    },
    /// It has a start-up loan, and a sibling ranks above it.
    Starting,
    /// It is hungry no longer.
    AtEase,
    /// It is protected, or holds a cgroup that is.
    Protected,
    /// Its cause stands, with this label, but those beside it call for another weight.
    NeighboursChanged(&'static str),
    /// No sibling is left that it should make way for.
    Unopposed,
    Harm {
        victim: Id,
        waiting: f64,
        threshold: f64,
    },
    HarmEased {
        victim: Id,
        waiting: f64,
        threshold: f64,
    },
    /// Whoever it gave way to uses far less CPU now, or ranks no higher, or depends on it.
    VictimLeft {
        victim: Id,
    },
    /// `victim` wanted its request and got less.
    Request {
        victim: Id,
        got: f64,
        request: f64,
    },
    /// At its lowered weight, the borrower gets less than it needs to keep up with its request.
    OwnRequest {
        got: f64,
        needed: f64,
    },
    /// It gives way to work that never lets up, so it could never make up for a lapse.
    BesideAHog,
    /// Its quota is at its request, so a low weight could only cost it that.
    AtRequest,
    /// It gets its request with room to spare, so its weight can go down again.
    OwnRequestPassed {
        got: f64,
        request: f64,
    },
    /// `victim` has its request, or wants it no longer.
    RequestMet {
        victim: Id,
        used: f64,
        request: f64,
    },
    BorrowingEnded {
        used: f64,
        request: f64,
    },
    CreditSpent {
        left: f64,
        reserve: f64,
    },
    CreditRefilled {
        left: f64,
        enough: f64,
    },
    HostBusy {
        spare: f64,
    },
    HostSpare {
        spare: f64,
    },
}

impl Reason {
    pub const CREDIT_SPENT: &str = "credit_spent";
    pub const HOST_BUSY: &str = "host_busy";
    pub const QUOTA_LABELS: [&str; 9] = [
        "room",
        "harm",
        "harm_eased",
        "harm_ended",
        "request",
        "borrowing_ended",
        Self::CREDIT_SPENT,
        "credit_refilled",
        Self::HOST_BUSY,
    ];
    pub const WEIGHT_LABELS: [&str; 6] = ["room", "debt", "harm", "harm_ended", "request", "borrowing_ended"];

    pub fn label(self) -> &'static str {
        match self {
            Self::Room | Self::Unopposed | Self::AtEase | Self::HostSpare { .. } => "room",
            Self::Hungry { .. } | Self::OwnRequestPassed { .. } => "debt",
            Self::Protected => "protect",
            Self::Starting => "startup",
            Self::NeighboursChanged(label) => label,
            Self::Harm { .. } => "harm",
            Self::HarmEased { .. } | Self::RequestMet { .. } => "harm_eased",
            Self::VictimLeft { .. } => "harm_ended",
            Self::Request { .. } | Self::OwnRequest { .. } | Self::AtRequest | Self::BesideAHog => "request",
            Self::BorrowingEnded { .. } => "borrowing_ended",
            Self::CreditSpent { .. } => Self::CREDIT_SPENT,
            Self::CreditRefilled { .. } => "credit_refilled",
            Self::HostBusy { .. } => Self::HOST_BUSY,
        }
    }

    /// For whose sake a loan was recalled.
    pub fn victim(self) -> Option<Id> {
        match self {
            Self::Harm { victim, .. } | Self::Request { victim, .. } => Some(victim),
            _ => None,
        }
    }

    /// A figure is rounded away from its threshold, so that it is seen to have passed it.
    pub fn evidence(self, name: impl Fn(Id) -> String) -> String {
        let [ms_up, ms_down] = [f64::ceil, f64::floor].map(|round| move |seconds: f64| round(seconds * 1e3));
        let down = |figure: f64| (figure * 1e3).floor() / 1e3;
        match self {
            Self::Room => "nothing holds its loan back".to_owned(),
            Self::Hungry { cores } => {
                format!("it is hungry: its work never runs out, and it uses {cores:.2} cores beside a higher rank")
            }
            Self::Starting => "it is starting, and meanwhile ranks below services".to_owned(),
            Self::AtEase => {
                "it is hungry no longer: it has started, its threads sleep, or a service calls it".to_owned()
            }
            Self::Protected => "it is protected, so it comes before its siblings".to_owned(),
            Self::NeighboursChanged(_) => {
                "the cause stands, but the cgroups that it competes with have changed".to_owned()
            }
            Self::Unopposed => "no sibling ranks above it now, or its own weight serves them better".to_owned(),
            Self::Harm { victim, waiting, threshold } => format!(
                "{} waited {}ms a second behind lower ranks, past the threshold of {}ms",
                name(victim),
                ms_up(waiting),
                ms_down(threshold)
            ),
            Self::HarmEased { victim, waiting, threshold } => format!(
                "{} waits {}ms a second behind lower ranks, well under the threshold of {}ms",
                name(victim),
                ms_down(waiting),
                ms_up(threshold)
            ),
            Self::VictimLeft { victim } => format!("it need no longer make way for {}", name(victim)),
            Self::Request { victim, got, request } => {
                format!("{} waited and got {} cores, under its request of {request}", name(victim), down(got))
            }
            Self::OwnRequest { got, needed } => format!(
                "at its lowered weight it got {} cores, and needs {needed:.3} to keep up with its request",
                down(got.max(0.0))
            ),
            Self::BesideAHog => "it gives way to a hog, and this weight is predicted to give it its request".to_owned(),
            Self::AtRequest => "its quota is at its request, which it needs its weight for".to_owned(),
            Self::OwnRequestPassed { got, request } => {
                format!("it gets {got:.2} cores, so a lower weight still gives it its request of {request}")
            }
            Self::RequestMet { victim, used, request } => {
                format!("{} uses {used:.2} cores and is not short of its request of {request}", name(victim))
            }
            Self::BorrowingEnded { used, request } => {
                format!("it uses {used:.2} cores and no longer presses past its request of {request}")
            }
            Self::CreditSpent { left, reserve } => {
                format!("{}s of cpu.credit is left, and the loan closes at {reserve}s", down(left))
            }
            Self::CreditRefilled { left, enough } => {
                format!("use under the request has refilled its credit to {left:.3}s, and {}s is enough", down(enough))
            }
            Self::HostBusy { spare } => format!("the probe is down, and only {spare:.2} cores are plainly spare"),
            Self::HostSpare { spare } => format!("the probe is down, and {spare:.2} cores are plainly spare"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_barely_passed_its_threshold_is_still_shown_past_it() {
        let evidence = Reason::Harm { victim: 1, waiting: 0.1582, threshold: 0.1581 }.evidence(|_| "/db".to_owned());
        assert_eq!(evidence, "/db waited 159ms a second behind lower ranks, past the threshold of 158ms");
    }
}
