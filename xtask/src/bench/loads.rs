//! The loads of the benchmark, and choosing among them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use cgflex_tests::{
    arrivals,
    bench::{
        LIMIT,
        Policy::{self, Autothrottle, Elastic, Koordinator, Relaxed, Strict},
        REQUEST, Scenario,
    },
};

use crate::trace::Trace;

const SPEED: f64 = 4.0;
pub const SERIES: [&str; 4] = ["5.10", "6.1", "6.12", "7"];

pub struct Load {
    pub name: String,
    pub description: String,
    pub scenario: Scenario,
    /// By default only those that matter to the load, which keeps a whole run short.
    pub policies: Vec<Policy>,
    /// A series that overrides `--kernel`.
    pub kernel: Option<&'static str>,
    /// It runs once whatever `--repeats` says, being slow and steady.
    pub once: bool,
}

impl Load {
    fn new(name: &str, scenario: Scenario, policies: &[Policy], description: String) -> Self {
        Self { name: name.to_owned(), description, scenario, policies: policies.to_vec(), kernel: None, once: false }
    }

    pub fn compares_policies(&self) -> bool {
        !matches!(
            self.scenario,
            Scenario::Recommend { .. } | Scenario::Scale { .. } | Scenario::Accuracy { .. } | Scenario::Switch { .. }
        )
    }
}

pub fn all(traces: Option<&Path>) -> Result<Vec<Load>> {
    let services = services(traces)?;
    let recommend = services.first().and_then(recommendation_for);
    Ok(services.into_iter().chain(hogs()).chain(costs()).chain(recommend).collect())
}

fn recommendation_for(load: &Load) -> Option<Load> {
    let Scenario::Service { arrivals } = &load.scenario else { return None };
    let description = format!(
        "The load `{}` under a strict limit of {REQUEST} cores while the agent only observes, and then again under \
         the config that `cgflex recommend` prints.",
        load.name
    );
    Some(Load::new("recommend", Scenario::Recommend { arrivals: arrivals.clone() }, &[Elastic], description))
}

/// Each word names a load, a family of loads such as `scale`, or a policy.
pub fn choose(mut loads: Vec<Load>, words: &[String], all_policies: bool) -> Result<Vec<Load>> {
    let (mut names, mut policies) = (Vec::new(), if all_policies { Policy::ALL.to_vec() } else { Vec::new() });
    for word in words {
        let known = || loads.iter().map(|load| load.name.clone());
        let family: Vec<_> = known().filter(|name| name.starts_with(&format!("{word}-"))).collect();
        if let Some(policy) = Policy::ALL.into_iter().find(|policy| policy.name() == word) {
            policies.push(policy);
        } else if known().any(|name| name == *word) {
            names.push(word.clone());
        } else if !family.is_empty() {
            names.extend(family);
        } else {
            let (loads, policies) = (known().collect::<Vec<_>>().join(", "), Policy::ALL.map(Policy::name).join(", "));
            bail!("{word:?} is neither a load nor a policy\n  loads: {loads}\n  policies: {policies}");
        }
    }
    policies.sort();
    policies.dedup();
    loads.retain(|load| names.is_empty() || names.contains(&load.name));
    for load in loads.iter_mut().filter(|load| load.compares_policies() && !policies.is_empty()) {
        load.policies.clone_from(&policies);
    }
    Ok(loads)
}

fn services(traces: Option<&Path>) -> Result<Vec<Load>> {
    let load = |name, policies: &[Policy], (trace, start, length): (&str, f64, f64), stand_in: fn(f64) -> Vec<f64>| {
        let (arrivals, source) = match traces {
            Some(directory) => (
                Trace::read(&directory.join(format!("AzureLLMInferenceTrace_{trace}.csv")))?
                    .window(start, length, SPEED)?,
                format!("The Azure {trace} trace from second {start} to {} at {SPEED}x speed", start + length),
            ),
            None => (stand_in(length / SPEED), format!("A built-in seeded load of {} s, not a trace", length / SPEED)),
        };
        let terms = format!("on 8 threads, with a request of {REQUEST} cores and a limit of {LIMIT}");
        let description = format!("{source}: {} requests of 5 ms {terms}.", arrivals.len());
        Ok(Load::new(name, Scenario::Service { arrivals }, policies, description))
    };
    let rivals = [Relaxed, Koordinator, Autothrottle, Elastic];
    [
        load("burst", &Policy::ALL, ("code", 840.0, 120.0), |seconds| arrivals::bursty(seconds, 1)),
        load("burst-2", &rivals, ("code", 200.0, 40.0), |seconds| arrivals::bursty(seconds, 2)),
        load("burst-3", &rivals, ("code", 1400.0, 40.0), |seconds| arrivals::bursty(seconds, 3)),
        load("calm", &[Autothrottle, Elastic], ("conv", 600.0, 80.0), |seconds| arrivals::poisson(22.0, seconds, 1)),
    ]
    .into_iter()
    .collect()
}

fn hogs() -> Vec<Load> {
    let neighbour = |name, hog_weight, victim_managed, policies: &[Policy]| {
        let (seconds, standing) = (10, if victim_managed { "a request of 1.2 cores" } else { "no rule" });
        let description = format!(
            "A hog of 8 spinning threads (request {REQUEST}, limit {LIMIT}, weight {hog_weight}) is joined for \
             {seconds} s by a victim with {standing} and weight 100 (Poisson, 200 requests a second of 5 ms, \
             4 threads). Latency is the victim's."
        );
        Load::new(name, Scenario::Neighbour { seconds, hog_weight, victim_managed }, policies, description)
    };
    let (seconds, credit) = (10, 3.0);
    let runaway = format!("8 threads spin for {seconds} s: request {REQUEST}, limit {LIMIT}, credit {credit} s.");
    let borrowers = format!("Three groups of 4 spinning threads, each with a request of 0.2 and a limit of {LIMIT}.");
    let flicker =
        "A hog (request 0.2, limit 1) beside a victim that needs 1.4 cores and starts or stops every 200 to 500 ms.";
    let flickering = |other_keys: &str| Scenario::Flicker { seconds: 13, other_keys: other_keys.to_owned() };
    let eager = "The same with `tuning.return_after` at its least, so that the loan comes and goes too.".to_owned();
    vec![
        neighbour("neighbour", 100, true, &[Strict, Relaxed, Koordinator, Autothrottle, Elastic]),
        neighbour("neighbour-unmanaged", 100, false, &[Strict, Elastic]),
        neighbour("neighbour-weighted", 25, true, &[Relaxed, Elastic]),
        Load::new("runaway", Scenario::Runaway { seconds, credit }, &[Elastic], runaway),
        Load::new("borrowers", Scenario::Borrowers { seconds: 4 }, &[Relaxed, Elastic], borrowers),
        Load::new("flicker", flickering(""), &[Elastic], flicker.to_owned()),
        Load::new("flicker-eager", flickering("[tuning]\nreturn_after = '200ms'"), &[Elastic], eager),
    ]
}

fn costs() -> Vec<Load> {
    let scale = |cgroups| {
        let description = "Idle elastic cgroups. CPU is taken between scrapes; polling is one open, read and close \
                           of each `cpu.stat` a second; memory includes scrapes."
            .to_owned();
        let scenario = Scenario::Scale { cgroups, seconds: 10 };
        Load { once: cgroups > 1000, ..Load::new(&format!("scale-{cgroups}"), scenario, &[Elastic], description) }
    };
    let accuracy = |series| {
        let description = "One thread under a quota of 0.2 cores, and then 6 threads with no quota.".to_owned();
        let load = Load::new(&format!("accuracy-{series}"), Scenario::Accuracy { seconds: 2 }, &[Elastic], description);
        Load { kernel: Some(series), once: true, ..load }
    };
    let switch = "Two threads of one cgroup pass a byte through pipes on one CPU, with the agent only observing. \
                  Each run takes the fastest of 48 batches.";
    // The programs are found, or installed, only if this load is chosen.
    let unresolved = Scenario::Switch { agent: PathBuf::new(), runqlat: PathBuf::new() };
    let switch = Load::new("switch", unresolved, &[Elastic], switch.to_owned());
    SERIES.map(accuracy).into_iter().chain([switch, scale(1000), scale(10_000)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(words: &str) -> Result<Vec<(String, Vec<Policy>)>> {
        let words: Vec<String> = words.split(' ').map(str::to_owned).collect();
        Ok(choose(all(None)?, &words, false)?.into_iter().map(|load| (load.name, load.policies)).collect())
    }

    #[test]
    fn words_choose_loads_families_and_policies() {
        let expected = [("burst", Strict), ("scale-1000", Elastic), ("scale-10000", Elastic)];
        assert_eq!(
            chosen("scale strict burst").unwrap(),
            expected.map(|(name, policy)| (name.to_owned(), vec![policy]))
        );
    }

    #[test]
    fn an_unknown_word_is_refused_with_the_choices() {
        let error = chosen("brust").unwrap_err().to_string();
        assert!(error.contains("burst-2") && error.contains("koordinator"), "{error}");
    }
}
