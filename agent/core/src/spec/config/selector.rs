//! The `container` and `pod` keys of a rule, which choose containers by what their source says of them.

use std::fmt;

use wildmatch::WildMatchPattern;

use super::section::Section;
use crate::model::{Container, Labels, Problem, Source};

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

    pub fn selects(&self, container: &Container) -> bool {
        let is = |test: &Option<Name>, name: &str| test.as_ref().is_none_or(|test| test.matches(name));
        let has = |tests: &LabelTests, labels: &Labels| {
            tests.iter().all(|(key, test)| labels.get(key).is_some_and(|value| test.matches(value)))
        };
        is(&self.container_name, &container.name)
            && has(&self.container_labels, &container.labels)
            && container.pod.as_ref().map_or(!self.needs_pod, |pod| {
                is(&self.pod_namespace, &pod.namespace)
                    && is(&self.pod_name, &pod.name)
                    && has(&self.pod_labels, &pod.labels)
            })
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
