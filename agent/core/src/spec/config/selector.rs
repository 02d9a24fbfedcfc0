//! The `container` and `pod` keys of a rule, which choose containers by what their source says of them.

use std::fmt;

use wildmatch::WildMatchPattern;

use super::section::Section;
use crate::model::{Container, Problem, Source, is_slip};

/// Only `*` is special.
type Name = WildMatchPattern<'*', '\0'>;
type LabelTests = Vec<(String, Name)>;

const LONGEST_NAME: usize = 1000;

/// Every test that is given must pass.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    container_name: Option<Name>,
    container_labels: LabelTests,
    pod_namespace: Option<Name>,
    pod_name: Option<Name>,
    pod_labels: LabelTests,
    /// It passes only the containers of pods.
    pub needs_pod: bool,
}

impl Selector {
    pub fn any_pod() -> Self {
        Self { needs_pod: true, ..Self::default() }
    }

    /// `None` if the rule has none of these keys.
    pub(super) fn read(group: &mut Section) -> Option<Self> {
        let (has_container_keys, needs_pod) = (group.has_keys_under("container"), group.has_keys_under("pod"));
        let selector = Self {
            // `docker inspect` shows a name with a slash in front.
            container_name: group.get("container.name", |text| parse_name(text.trim_start_matches('/'))),
            container_labels: group.get_table("container.labels", parse_value),
            pod_namespace: group.get("pod.namespace", parse_name),
            pod_name: group.get("pod.name", parse_name),
            pod_labels: group.get_table("pod.labels", parse_value),
            needs_pod,
        };
        (has_container_keys || needs_pod).then_some(selector)
    }

    pub fn may_select(&self, source: Source) -> bool {
        if source == Source::Kubernetes { self.container_labels.is_empty() } else { !self.needs_pod }
    }

    /// Each test, and what the container has there.
    fn tests<'a>(&'a self, container: &'a Container) -> impl Iterator<Item = (&'a Name, Option<&'a str>)> {
        let pod = container.pod.as_deref();
        let names = [
            (&self.container_name, Some(container.name.as_str())),
            (&self.pod_namespace, pod.map(|pod| pod.namespace.as_str())),
            (&self.pod_name, pod.map(|pod| pod.name.as_str())),
        ];
        let labels =
            [(&self.container_labels, Some(&container.labels)), (&self.pod_labels, pod.map(|pod| &pod.labels))];
        let of_labels = labels.into_iter().flat_map(|(tests, labels)| {
            tests.iter().map(move |(key, test)| (test, labels.and_then(|it| it.get(key)).map(String::as_str)))
        });
        names.into_iter().filter_map(|(test, found)| Some((test.as_ref()?, found))).chain(of_labels)
    }

    /// What was probably meant, if the container fails one test, and only by a slip of the finger.
    pub fn near_miss<'a>(&'a self, container: &'a Container) -> Option<&'a str> {
        let mut failed = self.tests(container).filter(|(test, found)| !found.is_some_and(|found| test.matches(found)));
        let (test, found) = failed.next().filter(|_| failed.next().is_none())?;
        found.filter(|found| is_slip(&test.pattern(), found))
    }

    pub fn selects(&self, container: &Container) -> bool {
        (container.pod.is_some() || !self.needs_pod)
            && self.tests(container).all(|(test, found)| found.is_some_and(|found| test.matches(found)))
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

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = [
            ("pod.namespace", &self.pod_namespace),
            ("pod.name", &self.pod_name),
            ("container.name", &self.container_name),
        ];
        let names = names.into_iter().filter_map(|(key, test)| Some(format!("{key} = {:?}", test.as_ref()?.pattern())));
        let labels =
            [("pod", &self.pod_labels), ("container", &self.container_labels)].into_iter().flat_map(|(of, tests)| {
                tests.iter().map(move |(key, test)| format!("{of}.labels.{key:?} = {:?}", test.pattern()))
            });
        let tests: Vec<_> = names.chain(labels).collect();
        if tests.is_empty() { f.pad("any pod") } else { f.pad(&tests.join(", ")) }
    }
}
