//! The `container` and `pod` keys of a rule, which choose containers by what their source says of them.

use std::fmt;

use wildmatch::WildMatchPattern;

use super::section::{Section, nearest};
use crate::model::{Container, Pod, Problem, QOS_CLASSES, Source, is_slip};

/// Only `*` is special.
type Name = WildMatchPattern<'*', '\0'>;
type LabelTests = Vec<(String, Name)>;

const LONGEST_NAME: usize = 1000;
const NAMESPACE: &str = "pod.namespace";
const PRIORITY_CLASS: &str = "pod.priority_class";
const EXCLUDED: &str = "pod.exclude_namespace";

/// A key that takes a name or a list of them.
#[derive(Debug)]
struct Key {
    name: &'static str,
    parse: fn(&str) -> Result<Name, Problem>,
    of: fn(&Container) -> Option<&str>,
}

static KEYS: [Key; 5] = [
    Key { name: NAMESPACE, parse: parse_name, of: |it| Some(&it.pod.as_ref()?.namespace) },
    Key { name: "pod.name", parse: parse_name, of: |it| Some(&it.pod.as_ref()?.name) },
    Key { name: "pod.qos", parse: parse_qos, of: |it| Some(it.pod.as_ref()?.qos()) },
    Key { name: PRIORITY_CLASS, parse: parse_object, of: |it| it.pod.as_ref()?.priority_class.as_deref() },
    // `docker inspect` shows a name with a slash in front.
    Key { name: "container.name", parse: |text| parse_name(text.trim_start_matches('/')), of: |it| Some(&it.name) },
];

/// Every test that is given must pass.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    names: Vec<(&'static Key, Vec<Name>)>,
    excluded_namespaces: Vec<Name>,
    container_labels: LabelTests,
    pod_labels: LabelTests,
    /// It passes only the containers of pods.
    pub needs_pod: bool,
}

fn is_among(names: &[Name], found: Option<&str>) -> bool {
    found.is_some_and(|found| names.iter().any(|name| name.matches(found)))
}

impl Selector {
    pub const POD_KEYS: [&str; 6] = [NAMESPACE, "pod.name", "pod.labels", "pod.qos", PRIORITY_CLASS, EXCLUDED];

    pub fn any_pod() -> Self {
        Self { needs_pod: true, ..Self::default() }
    }

    /// `None` if the rule has none of these keys.
    pub(super) fn read(group: &mut Section) -> Option<Self> {
        let (has_container_keys, needs_pod) = (group.has_keys_under("container"), group.has_keys_under("pod"));
        let mut names = Vec::new();
        for key in &KEYS {
            let Some(list) = group.get_list(key.name, key.parse) else { continue };
            if list.is_empty() {
                group.refuse(key.name, Problem::new("is an empty list", "give at least one name, or remove the key"));
            }
            names.push((key, list.into_iter().map(|(_, name)| name).collect()));
        }
        let selector = Self {
            names,
            excluded_namespaces: group.get_list(EXCLUDED, parse_object).into_iter().flatten().map(|it| it.1).collect(),
            container_labels: group.get_table("container.labels", parse_value),
            pod_labels: group.get_table("pod.labels", parse_value),
            needs_pod,
        };
        (has_container_keys || needs_pod).then_some(selector)
    }

    pub fn may_select(&self, source: Source) -> bool {
        if source == Source::Kubernetes { self.container_labels.is_empty() } else { !self.needs_pod }
    }

    /// The names that would pass each test, and what the container has there.
    fn tests<'a>(&'a self, container: &'a Container) -> impl Iterator<Item = (&'a [Name], Option<&'a str>)> {
        let pods_labels = container.pod.as_deref().map(|pod| &pod.labels);
        let labels = [(&self.container_labels, Some(&container.labels)), (&self.pod_labels, pods_labels)];
        let of_labels = labels.into_iter().flat_map(|(tests, labels)| {
            let found = move |key: &String| labels?.get(key).map(String::as_str);
            tests.iter().map(move |(key, test)| (std::slice::from_ref(test), found(key)))
        });
        self.names.iter().map(|(key, names)| (names.as_slice(), (key.of)(container))).chain(of_labels)
    }

    /// What was probably meant, if the container fails one test, and only by a slip of the finger.
    pub fn near_miss<'a>(&'a self, container: &'a Container) -> Option<&'a str> {
        let mut failed = self.tests(container).filter(|(names, found)| !is_among(names, *found));
        let (names, found) = failed.next().filter(|_| failed.next().is_none())?;
        found.filter(|found| names.iter().any(|name| is_slip(&name.pattern(), found)))
    }

    pub fn selects(&self, container: &Container) -> bool {
        let namespace = container.pod.as_ref().map(|pod| pod.namespace.as_str());
        (namespace.is_some() || !self.needs_pod)
            && !is_among(&self.excluded_namespaces, namespace)
            && self.tests(container).all(|(names, found)| is_among(names, found))
    }

    /// Whether it spells out what makes a pod one of the system's.
    pub fn names_system_pod(&self, pod: &Pod) -> bool {
        let marks = [(NAMESPACE, pod.system_namespace()), (PRIORITY_CLASS, pod.system_class())];
        let mut given = self.names.iter().flat_map(|(key, names)| names.iter().map(|name| (key.name, name.pattern())));
        given.any(|(key, name)| marks.contains(&(key, Some(&name))))
    }
}

fn parse_value(text: &str) -> Result<Name, Problem> {
    if text.len() > LONGEST_NAME || text.contains('\0') {
        let remedy = "use up to 1000 bytes, and let * stand for the rest";
        return Err(Problem::new("is too long, or has a NUL in it", remedy));
    }
    Ok(Name::new(text))
}

fn parse_name(text: &str) -> Result<Name, Problem> {
    if text.is_empty() { Err(Problem::new("is empty", "give a name, or \"*\" for any")) } else { parse_value(text) }
}

/// An exclusion that could match nothing would spare nothing, unseen.
fn parse_object(text: &str) -> Result<Name, Problem> {
    let name = parse_name(text)?;
    let is_possible = text.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || "-.*".contains(it));
    let remedy = "write it in lower case, and several as a list like [\"a\", \"b\"]";
    is_possible.then_some(name).ok_or_else(|| Problem::new(format!("{text:?} cannot be a name in Kubernetes"), remedy))
}

fn parse_qos(text: &str) -> Result<Name, Problem> {
    let letters = text.replace(['-', '_', ' '], "");
    let class = QOS_CLASSES.into_iter().find(|class| class.eq_ignore_ascii_case(&letters));
    class.map(Name::new).ok_or_else(|| {
        let guess =
            nearest(&letters, &QOS_CLASSES).map(|class| format!("did you mean {class:?}? ")).unwrap_or_default();
        Problem::new(
            format!("{text:.100?} is not a QoS class"),
            format!("{guess}the classes are {}", QOS_CLASSES.join(", ")),
        )
    })
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lists =
            self.names.iter().map(|(key, names)| (key.name, names)).chain([(EXCLUDED, &self.excluded_namespaces)]);
        let names = lists.filter_map(|(key, names)| match &Vec::from_iter(names.iter().map(Name::pattern))[..] {
            [] => None,
            [name] => Some(format!("{key} = {name:?}")),
            names => Some(format!("{key} = {names:?}")),
        });
        let labels =
            [("pod", &self.pod_labels), ("container", &self.container_labels)].into_iter().flat_map(|(of, tests)| {
                tests.iter().map(move |(key, test)| format!("{of}.labels.{key:?} = {:?}", test.pattern()))
            });
        let tests: Vec<_> = names.chain(labels).collect();
        if tests.is_empty() { f.pad("any pod") } else { f.pad(&tests.join(", ")) }
    }
}
