//! The rules that choose containers by name or label, and what can be wrong with them.

use super::config::{Config, MOST_DIAGNOSTICS, Pattern, Rule, Scope, Scopes, Selector};
use crate::model::{CgroupPath, Container, Diagnostic, Problem, Severity, Source, layout};

/// Where each source's containers commonly are.
const USUAL_PLACES: [(Source, &str); 3] = [
    (Source::Docker, "system.slice/docker-ID.scope"),
    (Source::Podman, "machine.slice/libpod-ID.scope"),
    (
        Source::Kubernetes,
        "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0.slice/cri-containerd-ID.scope",
    ),
];

#[derive(Debug, Default)]
pub struct Selection {
    /// The index of each such rule, and its scope.
    rules: Vec<(usize, Scopes)>,
    all: Scopes,
}

impl Selection {
    pub fn add(&mut self, scope: &Scope, index: usize) {
        let mut own = Scopes::default();
        own.add(scope, index);
        self.rules.push((index, own));
        self.all.add(scope, index);
    }

    /// The first that may be for the container at `path`. Without `container`, names and labels are not looked at.
    /// A rule that `limits` passes over the system's pods unless it names them.
    pub fn first(
        &self,
        rules: &[Rule],
        path: &CgroupPath,
        source: Source,
        container: Option<&Container>,
        limits: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let passes = |index: usize| {
            rules[index].selector.as_ref().is_some_and(|it| {
                it.may_select(source)
                    && container.is_none_or(|container| it.selects(container))
                    && container
                        .and_then(Container::system_pod)
                        .is_none_or(|pod| it.names_system_pod(pod) || !limits(index))
            })
        };
        self.rules.iter().filter(|(index, _)| passes(*index)).find_map(|(_, scope)| scope.first_to_match(path))
    }

    pub fn may_match(&self, path: &CgroupPath) -> bool {
        layout::container_digits(path).is_some() && self.all.first_to_match(path).is_some()
    }

    /// What is inside a container is its own affair.
    pub fn may_match_below(&self, path: &CgroupPath) -> bool {
        !self.rules.is_empty() && layout::container_digits(path).is_none() && self.all.may_match_below(path)
    }
}

/// Whether it names kubelet's tree, or has a wildcard at the top that could lead there.
fn may_lie_in_a_pod(pattern: &Pattern) -> bool {
    let text = pattern.to_string();
    let top = text.split('/').nth(1).unwrap_or_default();
    text.contains("kubepods") || top.contains("**") || (top.contains('*') && text.matches('/').count() > 1)
}

/// `by_path` holds the patterns of the rules that have no selector.
pub fn review(config: &Config, by_path: &Scopes) -> Vec<Diagnostic> {
    let usual = USUAL_PLACES.map(|(source, place)| {
        (source, by_path.first_to_match(&CgroupPath::new(&place.replace("ID", &"0".repeat(64)))))
    });
    let mut found = Vec::new();
    for (index, rule) in config.rules.iter().enumerate().filter(|(_, rule)| !rule.is_built_in()) {
        let Some(selector) = &rule.selector else { continue };
        let first_of = |keys: &[&'static str]| keys.iter().copied().find(|key| rule.lines.has(key));
        let mut report = |severity, key, cause: String, remedy: &str| {
            found.push(rule.lines.diagnose(severity, key, Problem::new(cause, remedy)))
        };
        if let Some(path) = rule.cgroup.patterns.iter().find_map(Pattern::exact) {
            let remedy = format!("write \"{}**\" for the containers below it, or remove cgroup", path.prefix());
            let cause = "names one cgroup, in a rule that chooses containers";
            report(Severity::Error, "cgroup", cause.to_owned(), &remedy);
        }
        if rule.create {
            report(Severity::Error, "create", "cgflex cannot create a container".to_owned(), "remove create");
        }
        if selector.needs_pod && config.kubernetes.is_none() {
            let key = first_of(&Selector::POD_KEYS).unwrap_or("cpu.request");
            let cause = "needs the Kubernetes API, which is called only if there is a [kubernetes] section";
            report(Severity::Error, key, cause.to_owned(), "add a line that says [kubernetes]");
        }
        if let Some(path) = rule.cgroup.excluded.iter().find(|it| selector.needs_pod && !may_lie_in_a_pod(it)) {
            let cause = format!("takes the paths of cgroups, and no pod's container is at {path}");
            let namespace = path.to_string().split('/').nth(1).unwrap_or_default().to_owned();
            report(
                Severity::Error,
                "exclude",
                cause,
                &format!("for a namespace, write pod.exclude_namespace = {namespace:?}"),
            );
        }
        if selector.needs_pod && !selector.may_select(Source::Kubernetes) {
            let cause = "is for Docker and Podman, and the containers of a pod have none";
            report(Severity::Error, "container.labels", cause.to_owned(), "use pod.labels");
        }
        if let Some(key) = first_of(&["cpu.weight", "cpu.shares"]).filter(|_| selector.needs_pod) {
            let cause = "has no effect on pods, whose weights are kubelet's";
            report(Severity::Warning, key, cause.to_owned(), "remove it");
        }
        let can_occur =
            |source| selector.may_select(source) && (source != Source::Kubernetes || config.kubernetes.is_some());
        let hiders = usual.iter().filter(|(source, _)| can_occur(*source) && rule.cgroup == Scope::everything());
        if let Some(hider) = hiders.filter_map(|(_, first)| *first).find(|first| *first < index) {
            let hider = &config.rules[hider];
            let cause =
                format!("containers that match {} go to {:?}, since the first match wins", hider.cgroup, hider.name);
            report(Severity::Warning, "name", cause, "move this rule above that one");
        }
    }
    found
}

/// A warning for each rule that chooses none of a host's containers. Most rules for pods are for other nodes, so those
/// get one only if they nearly match.
pub fn unknown_names(config: &Config, containers: &[&Container], is_up: impl Fn(Source) -> bool) -> Vec<String> {
    let warning = |rule: &Rule| {
        let selector = rule.selector.as_ref().filter(|it| !containers.iter().any(|container| it.selects(container)))?;
        let meant = containers.iter().find_map(|container| selector.near_miss(container));
        let is_telling = !selector.needs_pod && config.kubernetes.is_none() && Source::ALL.into_iter().all(&is_up);
        let remedy = match meant {
            Some(meant) => format!("did you mean {meant:?}?"),
            None if is_telling => "it applies as soon as one appears".to_owned(),
            None => return None,
        };
        Some(format!("the rule {:?} chooses no container now ({selector}); {remedy}", rule.name))
    };
    config.rules.iter().filter_map(warning).take(MOST_DIAGNOSTICS).collect()
}
