//! The report's judgement, from made-up answers. Guest tests put the queries to a real Prometheus.

use super::{
    queries::{Depth, Question, Question::*, Scope},
    *,
};
use crate::model::MIB;

const RANGE_SECONDS: f64 = 1000.0;
const SCRAPE_SECONDS: f64 = 10.0;
const WEB: &str = "namespace=shop workload_kind=Deployment workload=web container=main";

/// One node, with answers for the range and for the one before.
#[derive(Default)]
struct Node {
    answers: [Vec<(Question, Series)>; 2],
    is_before: bool,
}

/// `labels` are like `a=1 b=2`.
fn series(labels: &str, value: f64) -> Series {
    let pairs = labels.split(' ').filter_map(|pair| pair.split_once('=')).chain([("instance", "node")]);
    Series { labels: pairs.map(|(name, value)| (name.into(), value.into())).collect(), value }
}

impl Node {
    fn with(mut self, question: Question, labels: &str, value: f64) -> Self {
        self.answers[usize::from(self.is_before)].push((question, series(labels, value)));
        self
    }

    /// It lives for this share of the range.
    fn cgroup(self, path: &str, names: &str, life: f64, figures: &[(Question, f64)]) -> Self {
        let node = self.with(Names, &format!("cgroup={path} {names}"), life * RANGE_SECONDS / SCRAPE_SECONDS);
        figures.iter().fold(node, |node, (question, value)| node.with(*question, &format!("cgroup={path}"), *value))
    }

    /// Whatever is added from here on is of the range before.
    fn before(self) -> Self {
        Self { is_before: true, ..self }
    }

    fn report(mut self) -> Report {
        report(&mut self, Duration::from_secs_f64(RANGE_SECONDS), Some(RANGE_SECONDS)).unwrap()
    }
}

impl Prometheus for Node {
    fn ask(&mut self, query: &str, at_seconds: Option<f64>) -> Result<Vec<Series>, Refusal> {
        let answers = &self.answers[usize::from(at_seconds == Some(0.0))];
        let scope = Scope::new(["node"].into_iter(), RANGE_SECONDS, SCRAPE_SECONDS);
        Ok(match Depth::Whole.questions().iter().find(|it| scope.query(**it) == query) {
            _ if answers.is_empty() => Vec::new(),
            Some(asked) => answers.iter().filter(|(it, _)| it == asked).map(|(_, series)| series.clone()).collect(),
            None if query == queries::nodes(RANGE_SECONDS) => vec![series("", SCRAPE_SECONDS)],
            None => vec![series("", RANGE_SECONDS)],
        })
    }

    fn note_progress(&mut self, _: usize, _: usize) {}
}

fn unit(name: &str) -> String {
    format!("workload_kind=unit workload={name}")
}

#[test]
fn replaced_pods_add_up_and_are_compared_with_the_pods_before_them() {
    let report = Node::default()
        .cgroup("/a", WEB, 0.25, &[(Used, 100.0), (Gained, 30.0), (Throttled, 10.0)])
        .cgroup("/b", WEB, 0.75, &[(Used, 300.0), (Gained, 50.0), (Delayed, 30.0)])
        .cgroup("/new", &unit("new"), 1.0, &[(Used, 100.0), (Throttled, 900.0)])
        .with(SpareShare, "", 0.5)
        .before()
        .cgroup("/c", WEB, 1.0, &[(Used, 200.0), (Throttled, 100.0)])
        .cgroup("/old", &unit("old"), 1.0, &[(Used, 100.0), (Throttled, 900.0)])
        .report();
    let [new, web] = &report.workloads[..] else { panic!("{report:#?}") };
    assert_eq!(
        (web.name.to_string().as_str(), web.replicas, web.gained_seconds),
        ("shop/web/main (Deployment)", 1.0, 80.0)
    );
    assert_eq!((web.waiting, web.waiting_before, new.waiting_before), (Some(0.1), Some(0.5), None));
    assert_eq!((report.totals.waiting, report.totals.waiting_before), (Some(0.1), Some(0.5)));
    assert_eq!(new.throttled_needlessly_seconds, 450.0);
}

#[test]
fn of_nested_cgroups_only_one_counts() {
    let plain = |path| format!("workload_kind=cgroup workload={path}");
    let cgroups = [
        ("/", String::new()),
        ("/system.slice", plain("/system.slice")),
        ("/system.slice/a.service", unit("a.service")),
        ("/system.slice/a.service/worker", plain("worker")),
        ("/jobs", plain("/jobs")),
        ("/jobs/x", plain("/jobs/x")),
    ];
    let node =
        cgroups.iter().fold(Node::default(), |node, (path, names)| node.cgroup(path, names, 1.0, &[(Used, 5.0)]));
    let report = node.report();
    assert_eq!(Vec::from_iter(report.workloads.iter().map(|it| it.name.name.as_str())), ["/jobs/x", "a.service"]);
    assert_eq!((report.totals.used_seconds, report.covered_seconds_before), (10.0, 0.0));
}

#[test]
fn one_bad_replica_needs_attention_and_its_culprits_are_named_by_workload() {
    let behind = |culprit| format!("cgroup=/bad resource=cpu cause=neighbour culprit={culprit}");
    let good = |node: Node, index| node.cgroup(&format!("/{index}"), WEB, 1.0, &[(Used, 100.0)]);
    let report = (0..50)
        .fold(Node::default(), good)
        .with(HeldBack, "cgroup=/0 resource=cpu cause=neighbour culprit=/", 0.5)
        .with(HeldBack, "cgroup=/1 resource=cpu cause=own", 50.0)
        .cgroup("/bad", WEB, 1.0, &[(Used, 100.0)])
        .cgroup("/job1", &unit("backup"), 0.5, &[])
        .cgroup("/job2", &unit("backup"), 0.5, &[])
        .with(HeldBack, &behind("/job1"), 3.0)
        .with(HeldBack, &behind("/job2"), 3.0)
        .with(HeldBack, &behind("/"), 2.0)
        .report();
    let [trouble] = &report.workloads[1].attention[..] else { panic!("{report:#?}") };
    let said =
        "waited 80 s for a CPU in 1 replica, because of backup (unit) for 75%, tasks that no rule matches for 25%.";
    assert!(trouble.in_words().starts_with(said), "{}", trouble.in_words());
}

#[test]
fn a_pods_quota_counts_as_its_containers_own() {
    let report = Node::default()
        .cgroup("/a", WEB, 1.0, &[(Used, 100.0), (Throttled, 90.0)])
        .with(HeldBack, "cgroup=/a resource=cpu cause=own", 3.0)
        .with(HeldBack, "cgroup=/a resource=cpu cause=parent", 5.0)
        .report();
    let troubles = Vec::from_iter(report.workloads[0].attention.iter().map(|it| (it.cause.as_str(), it.lost_seconds)));
    assert_eq!(troubles, [("own", 80.0)]);
}

#[test]
fn a_pod_that_was_killed_before_any_scrape_is_reported() {
    let report = Node::default()
        .with(Killed, &format!("cgroup=/a cause=own {WEB}"), 1.0)
        .with(HeldBack, "cgroup=/a resource=memory cause=own", 30.0)
        .report();
    let said = Vec::from_iter(report.workloads[0].attention.iter().map(Trouble::in_words));
    assert_eq!(said, ["had an OOM kill in 1 replica, because of its own limit. Raise that, unless it leaks."]);
}

/// The CPU's request and limit, memory's in MiB, and the caveat.
fn advised(node: Node) -> String {
    let Advice { resources: it, caveat } = node.report().workloads[0].advised;
    let [request, limit] = [it.memory_request_bytes, it.memory_limit_bytes].map(|bytes| bytes.unwrap_or(0) / MIB);
    let [cores, most_cores] = [it.cpu_request_cores, it.cpu_limit_cores].map(|cores| cores.unwrap_or(0.0));
    format!("{cores} {most_cores} {request} {limit} {caveat:?}")
}

#[test]
fn requests_follow_use_and_limits_only_rise() {
    let declared = format!("{WEB} cpu_request=1 cpu_limit=1 memory_limit={}", 200 * MIB);
    let web = |cores, mebibytes, more: &[_]| {
        let figures = [(Used, 500.0), (BusyCores, cores), (PeakBytes, (mebibytes * MIB) as f64)];
        Node::default().cgroup("/a", &declared, 1.0, &[&figures, more].concat())
    };
    assert_eq!(advised(web(0.3, 95, &[])), "0.35 1 105 200 None");
    assert_eq!(advised(web(0.8, 178, &[])), "1 1 196 267 None");
    assert_eq!(advised(web(0.8, 95, &[(Throttled, 100.0)])), "1 2 105 200 Some(Throttled)");
    assert_eq!(advised(web(1.5, 95, &[(Gained, 100.0)])), "1.65 3 105 200 None");
    assert_eq!(advised(web(3.0, 95, &[(Hungry, 90.0)])), "1 1 105 200 Some(Hungry)");
    assert_eq!(advised(web(1.0, 95, &[(Hungry, 90.0), (Throttled, 100.0)])), "1 2 105 200 Some(Hungry)");
    assert_eq!(advised(web(0.3, 95, &[]).with(Killed, "cgroup=/a cause=own", 1.0)), "0.35 1 105 300 None");
    let bare = Node::default().cgroup("/a", WEB, 1.0, &[(BusyCores, 0.001), (PeakBytes, (95 * MIB) as f64)]);
    assert_eq!(advised(bare), "0.01 0 105 190 None");
}

#[test]
fn neither_a_brief_replica_nor_a_limit_that_was_raised_since_decides() {
    let [old, new] = [1, 2].map(|limit| format!("{WEB} cpu_limit={limit}"));
    let node = Node::default()
        .cgroup("/old", &old, 0.7, &[(Used, 300.0), (Throttled, 300.0), (BusyCores, 0.5)])
        .cgroup("/brief", &new, 0.01, &[(Used, 10.0), (BusyCores, 1.9)])
        .cgroup("/new", &new, 0.29, &[(Used, 100.0), (BusyCores, 0.5)])
        .with(Running, &new, 1.0);
    assert_eq!(advised(node), "0.55 2 0 0 None");
}

#[test]
fn a_nodes_name_stays_text_in_a_query() {
    let scope = Scope::new(["10.0.0.1:9753", "a\"}|.*\\\n"].into_iter(), 60.0, 1.0);
    assert!(scope.query(Used).contains(r#"{instance=~"10\\.0\\.0\\.1:9753|a\"\\}\\|\\.\\*\\\\\u000a"}"#));
}
