//! The PromQL. Each query but the first two is for a few nodes, so its cost does not grow with the fleet.

use crate::report::words::quoted;

pub const NOW: &str = "vector(time())";
pub const DECLARED_LABELS: [&str; 4] = ["cpu_request", "cpu_limit", "memory_request", "memory_limit"];
const WORKLOAD_LABELS: &str = "namespace, workload_kind, workload, container";
/// A node has CPU to spare while it uses less than this share.
const BUSY_SHARE: f64 = 0.8;
/// Use is averaged over so long before its percentile is taken, if the range and the scrapes allow.
const WINDOW_SECONDS: f64 = 300.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Whole,
    /// Only what tells how long each workload waited.
    Waiting,
}

/// What is asked about each cgroup, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// In how many scrapes it had which names.
    Names,
    Used,
    Throttled,
    Delayed,
    Gained,
    /// In how many scrapes.
    Hungry,
    BusyCores,
    PeakBytes,
    /// Its verdicts, summed over scrapes.
    HeldBack,
    Killed,
    /// Of each workload: how many replicas run at the end, with which declared resources.
    Running,
    /// Of each node: the share of its throttling that came while it had CPU to spare.
    SpareShare,
    /// Of each node, at the end.
    DryRun,
}

impl Depth {
    pub fn questions(self) -> &'static [Question] {
        use Question::*;
        // The most costly is first, so that little is asked in vain of a batch that is too large.
        match self {
            Self::Whole => &[
                BusyCores, Names, Used, Throttled, Delayed, Gained, Hungry, PeakBytes, HeldBack, Killed, Running,
                SpareShare, DryRun,
            ],
            Self::Waiting => &[Names, Used, Throttled, Delayed],
        }
    }
}

/// Every node, with the seconds between its last two scrapes. That is a counter's last step over its last rate.
pub fn nodes(range_seconds: f64) -> String {
    let used = format!("cgflex_host_cpu_usage_seconds_total[{range_seconds}s]");
    format!("max by (instance, job) (idelta({used}) / irate({used}) > 0 or {range_seconds} / count_over_time({used}))")
}

/// For how many of the range's seconds there is any data, to the nearest step.
pub fn covered_seconds(range_seconds: f64, step_seconds: f64) -> String {
    let any = format!("count(count_over_time(cgflex_host_cpu_usage_seconds_total[{step_seconds}s]))");
    format!("{step_seconds} * count_over_time({any}[{range_seconds}s:{step_seconds}s])")
}

pub struct Scope {
    /// A label matcher.
    nodes: String,
    range_seconds: f64,
    scrape_seconds: f64,
}

impl Scope {
    pub fn new<'a>(instances: impl Iterator<Item = &'a str>, range_seconds: f64, scrape_seconds: f64) -> Self {
        let literal = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
        let literals = Vec::from_iter(instances.map(|it| String::from_iter(it.chars().flat_map(literal))));
        Self { nodes: format!("instance=~{}", quoted(&literals.join("|"))), range_seconds, scrape_seconds }
    }

    pub fn query(&self, question: Question) -> String {
        let (nodes, range) = (&self.nodes, self.range_seconds);
        let window = WINDOW_SECONDS.min(range / 12.0).max(3.0 * self.scrape_seconds).round().max(1.0);
        let declared = DECLARED_LABELS.join(", ");
        let whole = |metric: &str, more: &str| format!("cgflex_{metric}{{{nodes}{more}}}[{range}s]");
        let rate = |metric: &str, more: &str| format!("rate(cgflex_{metric}{{{nodes}{more}}}[{window}s])");
        // A cgroup that gets another rule goes on in another series.
        let growth = |metric, more| format!("sum by (instance, cgroup) (increase({}))", whole(metric, more));
        let throttled = ", cause=\"throttled\"";
        match question {
            Question::Names => format!(
                "sum by (instance, cgroup, name, {WORKLOAD_LABELS}, {declared}) (count_over_time({}))",
                whole("cgroup_info", "")
            ),
            Question::Used => growth("cpu_usage_seconds_total", ""),
            // Without the probe there is only the kernel's own count.
            Question::Throttled => format!(
                "({} or {}) > 0",
                growth("runqueue_wait_seconds_sum", throttled),
                growth("cpu_throttled_seconds_total", "")
            ),
            Question::Delayed => growth("runqueue_delay_suffered_seconds_total", ""),
            Question::Gained => growth("cpu_gained_seconds_total", ""),
            Question::Hungry => format!("sum by (instance, cgroup) (sum_over_time({})) > 0", whole("cpu_hungry", "")),
            Question::BusyCores => format!(
                "max by (instance, cgroup) (quantile_over_time(0.95, {}[{range}s:{window}s]))",
                rate("cpu_usage_seconds_total", "")
            ),
            Question::PeakBytes => {
                format!("max by (instance, cgroup) (max_over_time({}))", whole("memory_working_set_bytes", ""))
            }
            Question::HeldBack => format!(
                "sum by (instance, cgroup, resource, cause, culprit) (sum_over_time({}))",
                whole("held_back", ", cause!=\"gives_way\"")
            ),
            Question::Killed => format!(
                "max by (instance, cgroup, name, {WORKLOAD_LABELS}, cause, culprit) (max_over_time({}))",
                whole("oom_killed", "")
            ),
            Question::Running => format!(
                "count by ({WORKLOAD_LABELS}, {declared}) (last_over_time(cgflex_cgroup_info{{{nodes}}}[{}s]))",
                (2.0 * self.scrape_seconds).round().max(1.0)
            ),
            Question::SpareShare => {
                let is_spare = format!(
                    "({} < bool {BUSY_SHARE} * last_over_time(cgflex_host_cpu_capacity_cores{{{nodes}}}[{window}s]))",
                    rate("host_cpu_usage_seconds_total", "")
                );
                let waiting = format!("sum without (cause) ({})", rate("host_runqueue_wait_seconds_sum", throttled));
                let steps = format!("[{range}s:{window}s]");
                // Without the probe, it is the share of the time.
                format!(
                    "max by (instance) (sum_over_time(({waiting} * {is_spare}){steps}) \
                     / (sum_over_time({waiting}{steps}) > 0) or avg_over_time({is_spare}{steps}))"
                )
            }
            Question::DryRun => format!("max by (instance) (last_over_time({})) == 1", whole("dry_run", "")),
        }
    }
}
