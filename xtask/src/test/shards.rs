//! Which guest runs which tests.

use anyhow::{Result, ensure};

use super::system::System::{self, Arm64, Busybox, Debian, Kubernetes, Tools};
use crate::guest::Kernel;

struct Shard {
    name: &'static str,
    role: Role,
    when: When,
    system: System,
    kernel: &'static str,
    cpus: u32,
    /// How the names of its tests begin.
    prefixes: &'static [&'static str],
}

#[derive(PartialEq)]
enum Role {
    /// Every test has one home: that with the longest prefix of its name.
    Home,
    /// It runs tests again, on another kernel or number of CPUs.
    Repeat,
}

#[derive(PartialEq)]
enum When {
    Always,
    /// With `--full`. A filter also finds the tests that have their home there.
    Full,
    /// When a filter begins with the shard's name.
    Named,
    Arm64,
}

const HOME: Shard =
    Shard { name: "", role: Role::Home, when: When::Always, system: Busybox, kernel: "7", cpus: 2, prefixes: &[] };
const REPEAT: Shard = Shard { role: Role::Repeat, ..HOME };
const SLOW_HOME: Shard = Shard { when: When::Full, ..HOME };
const SLOW_REPEAT: Shard = Shard { when: When::Full, ..REPEAT };

/// The hard limit, the request and credit.
const PROMISE: &[&str] = &[
    "loans::waiting_behind",
    "loans::a_runaway_spends",
    "ranks::a_hog_keeps_its_request",
    "ranks::one_thread",
    "sharing::a_borrower_under",
];

/// They start in this order, so the slowest come first, and the last ones fill the cores up evenly. A boot costs
/// as much as six tests on 2 CPUs, and twice that on 8.
#[rustfmt::skip]
const SHARDS: &[Shard] = &[
    Shard { name: "systemd-slow", system: Debian, kernel: "6.1", prefixes: &["systemd::"], ..SLOW_HOME },
    Shard { name: "soaks", prefixes: &["churn::five_thousand", "crashes::a_hundred_kills"], ..SLOW_HOME },
    Shard { name: "runtimes", system: Debian, kernel: "6.1", ..SLOW_HOME }
        .with(&["systemd::runtimes::", "systemd::getting_started::", "systemd::recipe::"]),
    Shard { name: "crowds", ..SLOW_HOME }
        .with(&["cost::past_its_budget", "cost::a_cgroup_that_outlasts", "pods::a_full_node", "fleet::a_node", "loans::what_a_victim"]),
    Shard { name: "prometheus", system: Tools, prefixes: &["alerts::", "dashboards::a_real", "report::"], ..SLOW_HOME },
    Shard { name: "gzip", prefixes: &["recommend::so_is_a_loop"], ..SLOW_HOME },
    Shard { name: "guard", prefixes: &["guard::", "verdicts::"], ..HOME },
    Shard { name: "rest", prefixes: &[""], ..HOME },
    Shard { name: "disks", prefixes: &["disks::"], ..HOME },
    Shard { name: "hosts", prefixes: &["hosts::", "pods::", "fleet::", "reload::", "memory::", "protection::"], ..HOME },
    Shard { name: "nodes", prefixes: &["nodes::", "startup::"], ..HOME },
    Shard { name: "sharing", prefixes: &["sharing::", "loans::", "advice::", "explain::"], ..HOME },
    Shard { name: "defaults", prefixes: &["away::", "losses::", "naming::", "tenants::", "recommend::"], ..HOME },
    Shard { name: "ranks", prefixes: &["ranks::", "parents::"], ..HOME },
    Shard { name: "systemd", system: Debian, kernel: "6.1", ..HOME }
        .with(&["systemd::a_services_hard_limits", "systemd::loans_and_weights"]),
    Shard { name: "matrix-6.1", kernel: "6.1", ..SLOW_REPEAT }.with(&["probe::", "elastic::", "weights::", "memory::"]),
    Shard { name: "promise-5.10", kernel: "5.10", prefixes: PROMISE, ..SLOW_REPEAT },
    Shard { name: "promise-6.1", kernel: "6.1", prefixes: PROMISE, ..SLOW_REPEAT },
    Shard { name: "promise-6.12", kernel: "6.12", prefixes: PROMISE, ..SLOW_REPEAT },
    Shard { name: "cpus-8", cpus: 8, ..HOME }
        .with(&["elastic::", "modes::", "weights::", "harness::", "loans::waiting_behind"]),
    Shard { name: "cpus-4", cpus: 4, ..HOME }
        .with(&["shares::", "model::the_model_agrees_with_the_kernel_on", "probe::", "processors::", "ranks::one_thread"]),
    Shard { name: "matrix-5.10", kernel: "5.10", prefixes: &["probe::"], ..SLOW_REPEAT },
    Shard { name: "matrix-6.12", kernel: "6.12", prefixes: &["probe::"], ..SLOW_REPEAT },
    Shard { name: "tools", system: Tools, ..HOME }.with(&["dashboards::", "metrics::", "top::", "churn::any_name"]),
    Shard { name: "oldest", kernel: "5.10", ..REPEAT }
        .with(&["probe::it_loads", "probe::a_wait_with_both", "confinement::a_low_limit"]),
    // Only a reboot ends a lockdown.
    Shard { name: "lockdown", prefixes: &["confinement::lockdown"], ..HOME },
    Shard { name: "kubernetes", when: When::Named, system: Kubernetes, kernel: "6.1", ..HOME }.with(&["kubernetes::"]),
    // Enough to show that the probe loads and measures there, and that loans are recalled.
    Shard { name: "arm64", when: When::Arm64, system: Arm64, kernel: "6.1", ..REPEAT }
        .with(&["elastic::", "pods::a_pod_follows", "pods::a_kubernetes_request"]),
];

impl Shard {
    const fn with(self, prefixes: &'static [&'static str]) -> Self {
        Self { prefixes, ..self }
    }

    fn longest_prefix_of(&self, test: &str) -> Option<usize> {
        self.prefixes.iter().filter(|prefix| test.starts_with(*prefix)).map(|prefix| prefix.len()).max()
    }

    fn has(&self, test: &str) -> bool {
        let own = self.longest_prefix_of(test);
        let mut homes = SHARDS.iter().filter(|shard| shard.role == Role::Home);
        own.is_some() && (self.role == Role::Repeat || homes.all(|home| home.longest_prefix_of(test) <= own))
    }
}

/// One boot of one guest.
#[derive(Debug)]
pub struct Run {
    pub name: &'static str,
    pub system: System,
    pub kernel: Kernel,
    pub cpus: u32,
    pub tests: Vec<String>,
}

#[derive(Default)]
pub struct Request<'a> {
    /// A test's name must contain one of these, if there are any.
    pub filters: &'a [&'a str],
    /// They take the place of the shards' own, if there are any.
    pub kernels: &'a [Kernel],
    pub full: bool,
    pub arm64: bool,
}

impl Request<'_> {
    /// The guests that may be needed, for as long as the tests are not known.
    pub fn candidates(&self) -> Vec<Run> {
        self.deal(&[])
    }

    pub fn runs(&self, tests: &[String]) -> Result<Vec<Run>> {
        for prefix in SHARDS.iter().flat_map(|shard| shard.prefixes) {
            let is_used = tests.iter().any(|test| test.starts_with(prefix));
            ensure!(is_used, "no guest test's name begins with {prefix:?}; mend the table in {}", file!());
        }
        Ok(self.deal(tests).into_iter().filter(|run| !run.tests.is_empty()).collect())
    }

    fn deal(&self, tests: &[String]) -> Vec<Run> {
        let is_asked_for = |test: &str| self.filters.is_empty() || self.filters.iter().any(|it| test.contains(it));
        let mut runs = Vec::new();
        for shard @ &Shard { name, system, cpus, .. } in SHARDS.iter().filter(|shard| self.wants(shard)) {
            let tests = Vec::from_iter(tests.iter().filter(|test| shard.has(test) && is_asked_for(test)).cloned());
            let kernels = if self.kernels.is_empty() { &[Kernel::series(shard.kernel)] } else { self.kernels };
            runs.extend(kernels.iter().cloned().map(|kernel| Run { name, system, kernel, cpus, tests: tests.clone() }));
        }
        runs
    }

    fn wants(&self, shard: &Shard) -> bool {
        match shard.when {
            When::Arm64 => self.arm64,
            _ if self.arm64 || (shard.role == Role::Repeat && !self.kernels.is_empty()) => false,
            When::Always => true,
            When::Full => self.full || (shard.role == Role::Home && !self.filters.is_empty()),
            When::Named => self.filters.iter().any(|filter| filter.starts_with(shard.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One for each prefix, and one that no shard has heard of.
    fn tests() -> Vec<String> {
        let prefixes = SHARDS.iter().flat_map(|shard| shard.prefixes).chain(&["brand_new::"]);
        let names: std::collections::BTreeSet<_> = prefixes.map(|prefix| format!("{prefix}x")).collect();
        names.into_iter().collect()
    }

    fn names(request: Request) -> Vec<&'static str> {
        request.runs(&tests()).unwrap().iter().map(|run| run.name).collect()
    }

    #[test]
    fn a_full_run_on_one_kernel_has_every_test_once_except_those_of_kubernetes() {
        let runs = Request { full: true, kernels: &[Kernel::series("6.12")], ..Request::default() }.runs(&tests());
        let mut dealt = Vec::from_iter(runs.unwrap().into_iter().flat_map(|run| run.tests));
        dealt.sort();
        assert_eq!(dealt, Vec::from_iter(tests().into_iter().filter(|test| !test.starts_with("kubernetes::"))));
    }

    #[test]
    fn slow_guests_boot_only_when_they_are_asked_for() {
        assert!(!names(Request::default()).iter().any(|name| ["soaks", "kubernetes", "arm64"].contains(name)));
        assert_eq!(names(Request { filters: &["a_hundred_kills"], ..Request::default() }), ["soaks"]);
        assert_eq!(names(Request { filters: &["kubernetes::"], ..Request::default() }), ["kubernetes"]);
        assert_eq!(names(Request { arm64: true, ..Request::default() }), ["arm64"]);
    }

    #[test]
    fn a_prefix_that_a_renamed_test_left_behind_is_refused() {
        let tests = Vec::from_iter(tests().into_iter().filter(|test| !test.starts_with("probe::")));
        assert!(Request::default().runs(&tests).unwrap_err().to_string().contains("\"probe::"));
    }
}
