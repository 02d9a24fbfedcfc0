//! Rules that choose containers and pods, from their text to a cgroup's spec.

use std::sync::Arc;

use super::{
    Spec,
    config::{Chart, Detail, Texts},
    policy::{Choice, Facts, Policy},
    testing::{diagnostics, policy},
};
use crate::model::{Bandwidth, Bound, CgroupPath, Container, Identity, Knob, Milli, Pod, Value};

const DOCKER: &str = "system.slice/docker-ID.scope";
const IN_POD: &str = "kubepods/burstable/pod1/ID";

fn path(text: &str) -> CgroupPath {
    CgroupPath::new(&text.replace("ID", &"ab".repeat(32)))
}

fn rules(keys: &[&str]) -> String {
    keys.iter().enumerate().map(|(index, keys)| format!("[[group]]\nname = '{index}'\n{keys}\n")).collect()
}

fn in_pod(request: Option<u64>, relax: Option<&str>) -> Container {
    let labels = [("app.kubernetes.io/name".into(), "web".into())].into();
    let pod = Pod {
        namespace: "shop-eu".into(),
        name: "web-1".into(),
        labels,
        relax: relax.map(Into::into),
        ..Pod::default()
    };
    Container { name: "main".into(), pod: Some(Arc::new(pod)), cpu_request: request.map(Milli), ..Container::default() }
}

fn spec_in_pod(keys: &str, container: &Container, limit: Bound<u64>) -> Arc<Spec> {
    let owners_quota = Some(Bandwidth { quota: limit, period: 100_000 });
    let facts = Facts { owners_quota, container: Some(container), ..Facts::default() };
    policy(&format!("[kubernetes]\n{}", rules(&[keys]))).spec(0, &path(IN_POD), facts)
}

#[test]
fn every_key_of_a_rule_must_match() {
    let labels = [("com.docker.compose.project".into(), "shop".into()), ("tier".into(), "1".into())].into();
    let docker = (DOCKER, Container { name: "shop-web".into(), labels, ..Container::default() });
    let pod = (IN_POD, in_pod(None, None));
    let cases = [
        ("container.name = 'shop-*'", [true, false]),
        ("container.name = '/shop-web'", [true, false]),
        ("container.name = 'shop-we?'", [false, false]),
        ("container.name = '*'", [true, true]),
        ("container.name = '*'\ncgroup = 'system.slice/*'", [true, false]),
        ("container.labels = { 'com.docker.compose.project' = 'shop', tier = 1 }", [true, false]),
        ("container.labels.com.docker.compose.project = 's*'", [true, false]),
        ("container.labels = { tier = '1', absent = '*' }", [false, false]),
        ("pod.namespace = 'shop-*'\npod.name = 'web-*'\ncontainer.name = 'main'", [false, true]),
        ("pod.namespace = 'shop'", [false, false]),
        ("[group.pod.labels]\n'app.kubernetes.io/name' = 'web'", [false, true]),
        ("cpu.request = 'pod'", [false, true]),
        ("container.name = ['db', 'shop-web']", [true, false]),
        ("pod.namespace = ['a', 'shop-*']\npod.name = ['web-1']", [false, true]),
        ("pod.exclude_namespace = ['a', 'b']", [false, true]),
        ("pod.exclude_namespace = 'shop-*'", [false, false]),
        ("pod.qos = ['best-effort', 'burstable']", [false, true]),
        ("pod.qos = 'Guaranteed'", [false, false]),
        ("pod.priority_class = '*'", [false, false]),
    ];
    for (keys, expected) in cases {
        let policy = policy(&format!("[kubernetes]\n{}", rules(&[keys])));
        let chosen = [&docker, &pod].map(|(at, it)| policy.choose(&path(at), &Identity::Known(Arc::new(it.clone()))));
        assert_eq!(chosen.map(|choice| choice == Choice::Rule(Some(0))), expected, "{keys}");
    }
}

#[test]
fn an_unknown_container_waits_only_if_its_name_could_matter() {
    let choose = |text: &str, at, identity| policy(text).choose(&path(at), &identity);
    let (by_name, by_path) = ("container.name = 'a'", "cgroup = '**'");
    assert_eq!(choose(&rules(&[by_name, by_path]), DOCKER, Identity::Unknown), Choice::Pending);
    assert_eq!(choose(&rules(&[by_name, by_path]), DOCKER, Identity::Foreign), Choice::Rule(Some(1)));
    assert_eq!(choose(&rules(&[by_path, by_name]), DOCKER, Identity::Unknown), Choice::Rule(Some(0)));
    assert_eq!(choose(&rules(&[by_name, by_path]), IN_POD, Identity::Unknown), Choice::Rule(Some(1)));
    assert_eq!(choose(&(rules(&[by_path]) + "[kubernetes]"), IN_POD, Identity::Unknown), Choice::Pending);
    assert_eq!(choose(&rules(&[by_path]), DOCKER, Identity::Pause), Choice::Rule(None));
}

#[test]
fn a_mistake_is_named_with_its_remedy() {
    let long_label = format!("pod.labels.{} = 'a'\n[kubernetes]", "k".repeat(318));
    let cases = [
        ("pod.name = 'a'", "pod.name", "[kubernetes]"),
        ("cpu.request = 'pod'", "cpu.request", "[kubernetes]"),
        ("cgroup = 'a'\ncpu.request = 'pods'", "cpu.request", "did you mean \"pod\""),
        ("container.name = 'a'\ncgroup = 'docker'", "cgroup", "\"/docker/**\""),
        ("container.name = 'a'\ncreate = true", "create", "remove create"),
        ("container.name = ''", "container.name", "give a name"),
        ("container = 'web'", "container", "did you mean container.name"),
        ("container.labels = ['a=b']", "container.labels", "{ app = "),
        ("container.labels = {}", "cgroup", "add a line"),
        ("container.labels.a = 'b'\npod.name = 'c'\n[kubernetes]", "container.labels", "use pod.labels"),
        (&long_label, "pod.labels", "shorter"),
        ("pod.qos = 'Burstable'", "pod.qos", "[kubernetes]"),
        ("pod.qos = 'Burstible'\n[kubernetes]", "pod.qos", "did you mean \"Burstable\""),
        ("pod.namespace = []\n[kubernetes]", "pod.namespace", "at least one"),
        ("pod.exclude_namespace = 'a, b'\n[kubernetes]", "pod.exclude_namespace", "as a list"),
        ("pod.name = '*'\nexclude = ['kube-system']\n[kubernetes]", "exclude", "exclude_namespace = \"kube-system\""),
        ("pod.name = '*'\nexclude = 'team-*'\n[kubernetes]", "exclude", "exclude_namespace = \"team-*\""),
        ("pod.name = '*'\nexclude = 'shop/**'\n[kubernetes]", "exclude", "exclude_namespace = \"shop\""),
        ("cgroup = 'kubepods/besteffort'\ncpu.revocable = true", "cpu.revocable", "pod.qos"),
        ("cgroup = 'kubepods.slice/kubepods-besteffort.slice'\ncpu.revocable = true", "cpu.revocable", "pod.qos"),
        ("cgroup = 'a'\ncpu.startup_for = '30s'", "cpu.startup_limit", "add a line"),
        ("cgroup = 'a'\ncpu.limit = 1\ncpu.startup_limit = 0.5", "cpu.startup_limit", "raise it"),
        ("cgroup = 'a'\ncpu.startup_limit = 2\ncpu.startup_for = '2h'", "cpu.startup_for", "write a time from"),
        ("cgroup = 'a'\n[kubernetes]\nnode = 'a,b=c'", "kubernetes.node", "kubectl get nodes"),
    ];
    for (keys, key, remedy) in cases {
        let found = diagnostics(&rules(&[keys]));
        let is_as_expected = |it: &[crate::model::Diagnostic]| matches!(it, [only] if only.is_error() && only.key.as_deref() == Some(key) && only.remedy.contains(remedy));
        assert!(is_as_expected(&found), "{keys}: {found:#?}");
    }
}

#[test]
fn a_rule_below_the_default_ones_is_said_to_be_hidden() {
    let found =
        diagnostics(&(include_str!("../../../packaging/config.toml").to_owned() + &rules(&["container.name = 'a'"])));
    assert!(matches!(&found[..], [only] if only.message.contains("go to \"docker\"")), "{found:#?}");
}

#[test]
fn a_containers_limits_come_from_its_rule_its_pod_and_the_annotation() {
    const INHERIT: &str = "pod.name = '*'\ncpu.request = 'inherit'\ncpu.relax = 3";
    const BY_REQUEST: &str = "cpu.request = 'pod'\ncpu.limit = 2";
    let limited = Bound::At(50_000);
    let cases = [
        (INHERIT, Some(100), None, limited, (Some(0.5), Some(1.5))),
        (INHERIT, Some(100), Some("2"), limited, (Some(0.5), Some(1.0))),
        (INHERIT, Some(100), Some("1"), limited, (Some(0.5), Some(0.5))),
        (INHERIT, Some(100), Some("30"), limited, (Some(0.5), Some(1.5))),
        (INHERIT, Some(100), Some("0.5"), limited, (Some(0.5), Some(1.5))),
        (INHERIT, Some(100), None, Bound::Max, (Some(0.1), None)),
        (BY_REQUEST, Some(100), None, Bound::Max, (Some(0.1), Some(2.0))),
        (BY_REQUEST, Some(100), Some("1"), limited, (Some(0.1), Some(0.5))),
        (BY_REQUEST, Some(3000), None, Bound::Max, (Some(2.0), Some(2.0))),
        (BY_REQUEST, None, None, Bound::Max, (Some(0.01), Some(2.0))),
        ("cpu.request = 'pod'\ncpu.limit = 2\n[floor]\ncpu = 1", Some(100), None, limited, (Some(0.5), Some(0.5))),
    ];
    for (keys, request, relax, limit, expected) in cases {
        let spec = spec_in_pod(keys, &in_pod(request, relax), limit);
        assert_eq!((spec.request, spec.limit), expected, "{keys} with {request:?}, {relax:?} and {limit}");
        assert_eq!(spec.warning.is_some(), relax == Some("0.5"));
    }
}

#[test]
fn what_is_kubelets_is_never_set() {
    let keys = "cgroup = '**'\ncpu.request = 0.2\ncpu.limit = 1\ncpu.demote = true";
    let spec = spec_in_pod(keys, &in_pod(Some(100), None), Bound::Max);
    assert_eq!(Vec::from_iter(spec.values().into_keys()), [Knob::CpuMax]);
    for above in path(IN_POD).ancestors().filter(|above| !above.is_root()) {
        assert_eq!(*policy(&rules(&[keys])).spec(0, &above, Facts::default()), Spec::default(), "{above}");
    }
}

fn with_pod(change: impl FnOnce(&mut Pod)) -> Container {
    let mut container = in_pod(None, None);
    change(Arc::make_mut(container.pod.as_mut().unwrap()));
    container
}

#[test]
fn a_limit_reaches_a_system_pod_only_by_its_name() {
    let pods = [
        with_pod(|pod| pod.namespace = "kube-system".into()),
        with_pod(|pod| pod.priority_class = Some("system-node-critical".into())),
        with_pod(|pod| pod.priority_class = Some("high".into())),
    ];
    let cases = [
        ("pod.namespace = '*'\ncpu.limit = 1", [false, false, true]),
        ("pod.namespace = ['kube-*', 'shop-eu']\nmemory.limit = '1Gi'", [false, false, true]),
        ("pod.priority_class = '*'\ncpu.startup_limit = 1", [false, false, true]),
        ("container.name = 'main'\ntasks.limit = 100", [false, false, true]),
        ("cgroup = 'kubepods/**'\ncpu.limit = 1", [false, false, true]),
        ("pod.namespace = ['*', 'kube-system']\ncpu.limit = 1", [true, false, true]),
        ("pod.priority_class = 'system-node-critical'\ncpu.limit = 1", [false, true, false]),
        ("pod.namespace = '*'\nprotect = true", [true, true, true]),
        ("cgroup = 'kubepods/**'", [true, true, true]),
    ];
    for (keys, expected) in cases {
        let policy = policy(&format!("[kubernetes]\n{}", rules(&[keys])));
        let chosen = pods.each_ref().map(|it| policy.choose(&path(IN_POD), &Identity::Known(Arc::new(it.clone()))));
        assert_eq!(chosen, expected.map(|is_chosen| Choice::Rule(Some(usize::from(!is_chosen)))), "{keys}");
    }
}

#[test]
fn no_recall_cuts_a_container_below_what_its_pod_requests_and_the_node_counts_that_once() {
    let container = with_pod(|pod| (pod.shared_cpu_request, pod.containers) = (Some(Milli(1000)), 2));
    let spec = spec_in_pod("cpu.request = 'pod'\ncpu.limit = 2", &container, Bound::Max);
    assert_eq!((spec.request, spec.claim.cpu), (Some(1.0), Some(Milli(500))));
}

#[test]
fn a_request_never_lowers_a_daemons_weight_or_sets_kubelets() {
    let weight = |scope: &str, at: &str, keys: &str| {
        let spec = policy(&rules(&[&format!("cgroup = '{scope}'\n{keys}")])).spec(0, &path(at), Facts::default());
        spec.values().get(&Knob::CpuWeight).and_then(|weight| weight.bound().amount())
    };
    let kubelet = "system.slice/kubelet.service";
    for scope in [kubelet, "system.slice/*"] {
        let weights =
            ["cpu.request = 0.2", "cpu.request = 1.5", "cpu.weight = 20"].map(|it| weight(scope, kubelet, it));
        assert_eq!(weights, [None, Some(150), Some(20)], "{scope}");
    }
    assert_eq!(weight("system.slice/*", "system.slice/web.service", "cpu.request = 0.2"), Some(20));
    assert_eq!(weight("kubepods/burstable", "kubepods/burstable", "cpu.request = 1.5"), None);
}

#[test]
fn a_start_raises_the_hard_limit_of_any_kind_of_rule_and_a_stop_knows_nothing_of_it() {
    let cases = [
        ("", None, Some((50_000, 50_000))),
        ("", Some("1"), None),
        ("cpu.limit = 0.4", None, Some((40_000, 40_000))),
        ("cpu.request = 0.2\ncpu.limit = 1", None, Some((20_000, 100_000))),
        ("cpu.request = 'inherit'\ncpu.relax = 2", None, Some((50_000, 50_000))),
        ("cpu.request = 'inherit'\ncpu.relax = 4", None, None),
        ("cpu.request = 'pod'\ncpu.limit = 4", None, Some((10_000, 10_000))),
    ];
    for (keys, relax, expected) in cases {
        let policy =
            policy(&format!("[kubernetes]\n{}", rules(&[&format!("pod.name = '*'\ncpu.startup_limit = 2\n{keys}")])));
        let (container, owners_quota) =
            (in_pod(Some(100), relax), Some(Bandwidth { quota: Bound::At(50_000), period: 100_000 }));
        let facts = Facts { owners_quota, container: Some(&container), is_starting: true, ..Facts::default() };
        let spec = policy.spec(0, &path(IN_POD), facts);
        let found =
            spec.terms.filter(|_| spec.is_starting()).map(|it| (it.request, it.limit, spec.untuned_quota().unwrap()));
        assert_eq!(found, expected.map(|(least, untuned)| (least, 200_000, Value::quota(untuned, 100_000))), "{keys}");
    }
}

#[test]
fn one_file_suits_the_chart_and_any_other_host() {
    let in_chart = |main: &str| {
        let chart = Some(Chart { port: 9000, metrics: Detail::Lean });
        Policy::from_texts(Texts { chart, ..main.into() }, policy("").config.machine)
    };
    let rule = rules(&["pod.name = 'a'"]);
    for (rest, metrics) in [("", Detail::Lean), ("[kubernetes]\n[agent]\nmetrics = 'full'", Detail::Full)] {
        let config = in_chart(&format!("{rule}{rest}")).0.unwrap().config;
        assert_eq!((config.agent.listen.to_string(), config.agent.metrics), ("[::]:9000".to_owned(), metrics));
    }
    for key in ["agent.listen = ':1'", "agent.state_dir = '/a'", "kubernetes.node = 'a'"] {
        assert!(matches!(&in_chart(key).1[..], [only] if only.is_error() && only.message.contains("chart's")), "{key}");
    }
}
