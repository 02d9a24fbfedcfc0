//! The loads of the benchmark, and choosing among them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use cgflex_tests::{
    bench::{
        Bursts, Demand, Disturbance, LIMIT, Management,
        Policy::{self, Elastic, Hindsight, Relaxed, Strict},
        REQUEST, Scenario, Terms,
    },
    millis,
};

use super::{
    arrivals::{Arrivals, Traces},
    hosts,
};

const RUNS: usize = 3;
pub const SERIES: [&str; 4] = ["5.10", "6.1", "6.12", "7"];

pub struct Load {
    pub name: String,
    pub description: String,
    pub scenario: Scenario,
    /// By default only those that matter to the load, which keeps a whole run short.
    pub policies: Vec<Policy>,
    /// A series that overrides `--kernel`.
    pub kernel: Option<&'static str>,
    /// Of each policy.
    pub runs: usize,
    /// Whether `--traces` changes it.
    pub replays_trace: bool,
}

impl Load {
    pub fn new(name: &str, scenario: Scenario, policies: &[Policy], description: String) -> Self {
        Self {
            name: name.to_owned(),
            description,
            scenario,
            policies: policies.to_vec(),
            kernel: None,
            runs: RUNS,
            replays_trace: false,
        }
    }

    pub fn compares_policies(&self) -> bool {
        !matches!(
            self.scenario,
            Scenario::Recommend { .. }
                | Scenario::Advice { .. }
                | Scenario::Reloads { .. }
                | Scenario::Upgrade { .. }
                | Scenario::Scale { .. }
                | Scenario::Accuracy { .. }
                | Scenario::Switch { .. }
                | Scenario::SmallRead
                | Scenario::Busy { .. }
        )
    }
}

pub fn all(traces: Option<&Path>) -> Result<Vec<Load>> {
    let traces = Traces(traces);
    let services = services(traces)?;
    let recommend = services.first().and_then(recommendation_for);
    Ok(hosts::all(traces)?
        .into_iter()
        .chain(services)
        .chain(neighbours())
        .chain(ceilings())
        .chain(costs())
        .chain(busy_hosts())
        .chain(recommend)
        .chain(advice())
        .chain([10, 30].map(upgrade))
        .collect())
}

fn recommendation_for(load: &Load) -> Option<Load> {
    let Scenario::Service { arrivals } = &load.scenario else { return None };
    let description = format!(
        "The load `{}` under a strict limit of {REQUEST} cores while the agent only observes, and then again under \
         the config that `cgflex recommend` prints.",
        load.name
    );
    let scenario = Scenario::Recommend { arrivals: arrivals.clone() };
    Some(Load { replays_trace: true, ..Load::new("recommend", scenario, &[Elastic], description) })
}

fn advice() -> [Load; 2] {
    let load = |name, has_runaway, cores, neighbour| {
        let bursts = Bursts { demand: Demand::Cores(cores), off: 2.0, on: 1.2, count: 10, client_weight: 100 };
        let description = format!(
            "PostgreSQL gets 10 bursts of 1.2 s, each after 2 s of silence, at a rate that needs {cores:.1} cores. The \
             agent observes that once, and the load then runs again under each config. {neighbour}"
        );
        Load::new(name, Scenario::Advice { bursts, has_runaway }, &[Elastic], description)
    };
    let runaway = "Beside it, 8 threads spin. Both hand-written configs give PostgreSQL a request of 1.2 cores, a weight \
                   of 1000 and no limit. One makes the hog elastic with a request of 0.2, and the other makes it \
                   revocable. The hog's cores are those under the recommended config.";
    let calm = "There is no hog. A second service has bursts of 0.7 cores, for 1.2 s in every 2.9 s.";
    [load("advice-runaway", true, 1.0, runaway), load("advice-calm", false, 0.7, calm)]
}

fn upgrade(seconds: u64) -> Load {
    let description = "A Docker container with `--cpus 0.3` and `cpu.relax = 3` serves 100 requests of 5 ms a second, \
                       beside an elastic hog of 4 threads. The same arrivals are served four times: in peace, \
                       across `systemctl restart cgflex`, across `dpkg -i` of the package, and across a `dpkg -i` \
                       that may not restart the agent.";
    let (name, scenario) = (format!("upgrade-{seconds}"), Scenario::Upgrade { seconds });
    Load { kernel: Some("6.1"), ..Load::new(&name, scenario, &[Elastic], description.to_owned()) }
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

fn services(traces: Traces) -> Result<Vec<Load>> {
    let load = |name, policies: &[Policy], Arrivals { times, source, .. }| {
        let description = format!(
            "{} requests of 5 ms from {source}, on 8 threads, with a request of {REQUEST} cores and a limit of {LIMIT}.",
            times.len()
        );
        Load { replays_trace: true, ..Load::new(name, Scenario::Service { arrivals: times }, policies, description) }
    };
    // With no hog, hindsight is the same as relaxed.
    let everyone: Vec<_> = Policy::ALL.into_iter().filter(|policy| *policy != Hindsight).collect();
    Ok(vec![
        load("burst", &everyone, traces.bursty(840.0, 884.0, 1)?),
        load("calm", &[Elastic], traces.calm(600.0, 640.0)?),
    ])
}

fn neighbours() -> Vec<Load> {
    let neighbour = |name, hog: Terms, victim_managed, policies: &[Policy], remark: &str| {
        let (warm_up, standing) = if victim_managed { (1.5, "a request of 1.2 cores") } else { (4.0, "no rule") };
        let (seconds, weight) = (10, hog.weight);
        let description = format!(
            "A hog of 8 spinning threads (request {REQUEST}, limit {LIMIT}, weight {weight}) runs for {warm_up} s, and \
             is then joined for {seconds} s by a victim with {standing} and weight 100 (Poisson, 200 requests a second \
             of 5 ms, 4 threads). {remark} Latency is the victim's. The first cut is \
             the first lowering of the hog's weight or quota after the victim starts, or 0 if the weight is low already. \
             The return counts from the victim's end."
        );
        Load::new(name, Scenario::Neighbour { warm_up, seconds, hog, victim_managed }, policies, description)
    };
    let (usual, quota_only) = (Terms::USUAL, Terms { management: Management::QuotaOnly, ..Terms::USUAL });
    let equal = "The weights are equal, so they do not protect the victim.";
    let undemoted = "The weights are equal, and the hog has `cpu.demote = false`, so only its quota can be cut.";
    let (warm_up, seconds) = (7.0, 3);
    let borrowers = format!(
        "Three groups of 4 spinning threads, each with a request of 0.2 and a limit of {LIMIT}, are measured for \
         {seconds} s after a warm-up of {warm_up} s."
    );
    vec![
        neighbour("neighbour", usual, true, &[Strict, Relaxed, Elastic], equal),
        neighbour("neighbour-quota", quota_only, true, &[Strict, Elastic], undemoted),
        neighbour("neighbour-unmanaged", usual, false, &[Strict, Elastic], equal),
        Load::new("borrowers", Scenario::Borrowers { warm_up, seconds }, &[Relaxed, Elastic], borrowers),
    ]
}

fn ceilings() -> Vec<Load> {
    let (seconds, credit) = (10, 3.0);
    let runaway = format!("8 threads spin for {seconds} s: request {REQUEST}, limit {LIMIT}, credit {credit} s.");
    let flapping = Scenario::Reloads { seconds: 11, limits: [0.3, 0.29], every: millis(50) };
    let reloads =
        "8 threads spin for 11 s under a strict limit, which a reload flips between 0.3 and 0.29 every 50 ms.";
    vec![
        Load::new("runaway", Scenario::Runaway { seconds, credit }, &[Elastic], runaway),
        Load::new("reloads", flapping, &[Elastic], reloads.to_owned()),
    ]
}

/// A run among ten thousand cgroups is slow, and steady.
fn runs_among(cgroups: usize) -> usize {
    if cgroups > 1000 { 1 } else { RUNS }
}

fn costs() -> Vec<Load> {
    let scale = |cgroups| {
        let description = "Idle elastic cgroups. CPU is taken between scrapes; polling is one open, read and close \
                           of each `cpu.stat` a second; memory includes scrapes."
            .to_owned();
        let scenario = Scenario::Scale { cgroups, seconds: 10 };
        Load { runs: runs_among(cgroups), ..Load::new(&format!("scale-{cgroups}"), scenario, &[Elastic], description) }
    };
    let accuracy = |series| {
        let description = "One thread under a quota of 0.2 cores, and then 6 threads with no quota.".to_owned();
        let load = Load::new(&format!("accuracy-{series}"), Scenario::Accuracy { seconds: 2 }, &[Elastic], description);
        Load { kernel: Some(series), runs: 1, ..load }
    };
    let switch = |name, between_cgroups| {
        let description = "Two processes pass a byte through pipes on one CPU. In `within` they are in one cgroup, \
                           with no guest. In `between` each has an elastic cgroup of its own, in a guest. Each run \
                           takes the fastest of its batches. Only `between` includes assigning blame, since \
                           emulation makes every wait last 50 µs or more.";
        // The programs are found, or installed, only if this load is chosen.
        let scenario = Scenario::Switch { agent: PathBuf::new(), runqlat: PathBuf::new(), between_cgroups };
        Load::new(name, scenario, &[Elastic], description.to_owned())
    };
    let small_read = "A process reads 4 KiB past the cache from a `null_blk` disk with no delay, with no agent and then \
                      while one observes its cgroup. A nanosecond is an instruction. Each run takes the fastest of \
                      its batches.";
    let small_read = Load { runs: 1, ..Load::new("io-probe", Scenario::SmallRead, &[Elastic], small_read.to_owned()) };
    let others =
        [switch("switch-within", false), switch("switch-between", true), small_read, scale(1000), scale(10_000)];
    SERIES.map(accuracy).into_iter().chain(others).collect()
}

fn busy_hosts() -> [Load; 5] {
    let description = "Each of 1,000 elastic cgroups, or 10,000, has a process that wakes every 2 s. The agent has \
                       weight 1000. In `scrapers`, two clients fetch the metrics in a loop. In `storm`, 58 more \
                       cgroups are made each second, and each lives for 5 s. The neighbour serves 140 requests of \
                       5 ms a second, and the cut is that of a hog which it then joins. In `reload`, 2,000 pattern \
                       rules are added, and the figure is the slowest of a series of repairs meanwhile.";
    [
        ("1000", 1000, Disturbance::None),
        ("10000", 10_000, Disturbance::None),
        ("scrapers", 1000, Disturbance::Scrapers),
        ("storm", 1000, Disturbance::Storm),
        ("reload", 1000, Disturbance::Reload),
    ]
    .map(|(name, cgroups, disturbance)| {
        let scenario = Scenario::Busy { cgroups, disturbance };
        Load {
            runs: runs_among(cgroups),
            ..Load::new(&format!("busy-{name}"), scenario, &[Elastic], description.to_owned())
        }
    })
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
        assert!(error.contains("busy-1000") && error.contains("koordinator"), "{error}");
    }
}
