//! Rules that choose containers and pods, from their text to a cgroup's spec.

use std::sync::Arc;

use super::{
    Spec,
    policy::{Choice, Facts},
    testing::{diagnostics, policy},
};
use crate::model::{Bandwidth, Bound, CgroupPath, Container, Identity, Knob, Milli, Pod};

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
