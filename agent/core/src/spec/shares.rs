//! Works out whether the weights from the root down give each cgroup its request.
//!
//! The kernel splits a busy CPU by weight among siblings, level by level. So a request is only as safe
//! as the weight of every cgroup above it. The split is worked out twice, with every managed cgroup
//! busy: once with loans open, and once with all of them recalled. A cgroup that falls short in the
//! first needs recalls to get its request. One that falls short in the second needs an operator.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Spec, allocation::Specs};
use crate::model::{CgroupPath, DEFAULT_WEIGHT, ENOUGH, Knob, MOST_WEIGHT, Milli, Problem, Values};

const OPEN: usize = 0;
const RECALLED: usize = 1;

/// What a cgroup has, where no rule says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Found {
    pub weight: Option<u64>,
    /// In cores.
    pub quota: Option<f64>,
}

impl Found {
    pub fn among(values: &Values) -> Self {
        Self {
            weight: values.get(&Knob::CpuWeight).and_then(|weight| weight.bound().amount()),
            quota: values.get(&Knob::CpuMax).and_then(|quota| quota.bandwidth()?.cores()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// The cores that it is sure of while loans are open, if it has a request.
    pub assured: Option<f64>,
    /// The cgroups above it whose quota a borrower can use up.
    pub shared_quotas: Vec<CgroupPath>,
    /// The cgroup, itself or one above it, that keeps it from its request whatever is recalled.
    pub cap: Option<(CgroupPath, Problem)>,
}

#[derive(Default)]
struct Node {
    path: CgroupPath,
    parent: Option<usize>,
    children: Vec<usize>,
    weight: f64,
    request: Option<f64>,
    /// Its request, or else those below it.
    need: f64,
    is_elastic: bool,
    /// Elastic cgroups at and below it.
    loans: usize,
    /// In cores, with loans open and recalled: its quota, what it and those below it would take, and get.
    quota: [f64; 2],
    demand: [f64; 2],
    share: [f64; 2],
}

/// Leaves out the cgroups of which there is nothing to say. `found` is asked about cgroups at and above `cgroups`.
pub fn outlooks(cpus: f64, specs: &Specs, found: impl Fn(&CgroupPath) -> Found) -> FxHashMap<CgroupPath, Outlook> {
    if specs.values().all(|spec| spec.request.is_none()) {
        return FxHashMap::default();
    }
    let mut nodes = plant(specs, found);
    add_up(&mut nodes, specs);
    nodes[0].share = [cpus; 2];
    for index in 0..nodes.len() {
        [OPEN, RECALLED].into_iter().for_each(|case| split(&mut nodes, index, case));
    }
    let with_outlook = (0..nodes.len()).map(|index| (nodes[index].path.clone(), outlook(&nodes, index)));
    with_outlook.filter(|(path, outlook)| *outlook != Outlook::default() && specs.contains_key(path)).collect()
}

/// Parents come before their children, and the root first.
fn plant(specs: &Specs, found: impl Fn(&CgroupPath) -> Found) -> Vec<Node> {
    let mut parents = BTreeMap::new();
    for path in specs.keys() {
        let mut next = Some((*path).clone());
        while let Some(path) = next.filter(|path| !parents.contains_key(path)) {
            next = path.parent();
            parents.insert(path, next.clone());
        }
    }
    let unruled = Spec::default();
    let mut nodes = Vec::<Node>::with_capacity(parents.len());
    for (path, parent) in parents {
        let (spec, found) = (specs.get(&path).copied().unwrap_or(&unruled), found(&path));
        let parent = parent.and_then(|parent| nodes.binary_search_by(|node| node.path.cmp(&parent)).ok());
        let weight = spec.settings.get(&Knob::CpuWeight).and_then(|weight| weight.value.bound().amount());
        let quota = if spec.mode.is_some() { spec.limit } else { found.quota }.unwrap_or(f64::INFINITY);
        let index = nodes.len();
        parent.into_iter().for_each(|parent| nodes[parent].children.push(index));
        nodes.push(Node {
            path,
            parent,
            weight: weight.or(found.weight).unwrap_or(DEFAULT_WEIGHT) as f64,
            request: spec.request,
            is_elastic: spec.terms.is_some(),
            quota: [quota, spec.terms.map_or(quota, |terms| terms.cores(terms.request))],
            ..Node::default()
        });
    }
    nodes
}

fn add_up(nodes: &mut [Node], specs: &Specs) {
    for index in (0..nodes.len()).rev() {
        let node = &nodes[index];
        let spec = specs.get(&node.path);
        let sum = |figure: &dyn Fn(&Node) -> f64| node.children.iter().map(|child| figure(&nodes[*child])).sum::<f64>();
        let loans = usize::from(node.is_elastic) + node.children.iter().map(|child| nodes[*child].loans).sum::<usize>();
        let is_managed = spec.is_some_and(|spec| spec.mode.is_some() || spec.request.is_some());
        let mut need = node.request.unwrap_or_else(|| sum(&|child| child.need));
        let mut demand = [OPEN, RECALLED].map(|case| match sum(&|child| child.demand[case]) {
            0.0 if is_managed => node.quota[case],
            below => below.min(node.quota[case]),
        });
        if spec.is_some_and(|spec| spec.claim.revocable) {
            (need, demand) = (0.0, [0.0; 2]);
        }
        (nodes[index].loans, nodes[index].need, nodes[index].demand) = (loans, need, demand);
    }
}

/// The most modest children are served first, and what they leave goes to the rest.
fn split(nodes: &mut [Node], parent: usize, case: usize) {
    let mut children = nodes[parent].children.clone();
    let appetite = |child: &usize| nodes[*child].demand[case] / nodes[*child].weight;
    children.sort_by(|first, second| appetite(first).total_cmp(&appetite(second)));
    let (mut cores, mut weights) =
        (nodes[parent].share[case], children.iter().map(|child| nodes[*child].weight).sum::<f64>());
    for child in children {
        let node = &mut nodes[child];
        node.share[case] = node.demand[case].min(cores * node.weight / weights);
        (cores, weights) = (cores - node.share[case], weights - node.weight);
    }
}

fn outlook(nodes: &[Node], index: usize) -> Outlook {
    let lineage: Vec<_> = std::iter::successors(Some(&nodes[index]), |node| Some(&nodes[node.parent?])).collect();
    let node = lineage[0];
    // A revocable cgroup, and whatever is below one, is owed nothing.
    if lineage.iter().any(|above| above.request.is_some() && above.need == 0.0) {
        return Outlook::default();
    }
    let mut own_loans = node.loans;
    let mut shared_quotas = Vec::new();
    for above in &lineage[1..] {
        own_loans += usize::from(above.is_elastic);
        let can_run_out =
            || above.children.iter().map(|child| nodes[*child].demand[OPEN]).sum::<f64>() > above.quota[RECALLED];
        let holds_unmanaged = node.demand[OPEN] == 0.0;
        if above.quota[RECALLED].is_finite() && above.loans > own_loans && (holds_unmanaged || can_run_out()) {
            shared_quotas.push(above.path.clone());
        }
    }
    let falls_short =
        node.request.is_some_and(|request| node.share[RECALLED] < ENOUGH * request.min(node.demand[RECALLED]));
    Outlook {
        // Weights do not split a quota while there are idle CPUs.
        assured: node.request.map(|_| if shared_quotas.is_empty() { node.share[OPEN] } else { 0.0 }),
        shared_quotas,
        cap: falls_short.then(|| cap(nodes, &lineage)).flatten(),
    }
}

/// Names the highest cgroup that gets less than those at and below it need.
fn cap(nodes: &[Node], lineage: &[&Node]) -> Option<(CgroupPath, Problem)> {
    let short = lineage.iter().rfind(|node| node.share[RECALLED] < ENOUGH * node.need)?;
    let (parent, path) = (&nodes[short.parent?], &short.path);
    let cores = |cores: f64| Milli((cores * 100.0).round() as u64 * 10);
    let effect = format!(
        "caps the share of {} at a predicted {} cores beside busy neighbours, under its request of {}",
        lineage[0].path,
        cores(lineage[0].share[RECALLED]),
        cores(lineage[0].need)
    );
    if short.quota[RECALLED] < short.need {
        let remedy = format!("raise it to {} cores", cores(short.need));
        return Some((path.clone(), Problem::new(format!("the quota of {path} {effect}"), remedy)));
    }
    let busy = parent.children.iter().map(|child| &nodes[*child]).filter(|node| node.demand[RECALLED] > 0.0);
    let others = busy.map(|node| node.weight).sum::<f64>() - short.weight;
    let left = parent.share[RECALLED] - short.need;
    let enough = ((others * short.need / left.max(0.0)).ceil() as u64).clamp(1, MOST_WEIGHT);
    let remedy = format!("give {path} cpu.weight = {enough} in a rule of its own, or make its neighbours elastic");
    Some((path.clone(), Problem::new(format!("the weight of {path}, {}, {effect}", short.weight), remedy)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::testing::policy;

    const DB: (&str, &str) = ("apps/db", "cpu.request = 1.5\ncpu.limit = 2");
    const ELASTIC: &str = "cpu.request = 0.3\ncpu.limit = 2";
    const SHARED: &str = "cpu.request = 0.3\ncpu.mode = 'shared'";

    /// Of the first rule, on 2 CPUs. `apps` has `quota` if that is given.
    fn outlook_of(rules: &[(&str, &str)], quota: Option<f64>) -> Outlook {
        let text = |(path, keys): &(&str, &str)| format!("[[group]]\nname = '{path}'\ncgroup = '{path}'\n{keys}\n");
        let policy = policy(&rules.iter().map(text).collect::<String>());
        let found = |path: &CgroupPath| Found { weight: None, quota: quota.filter(|_| path.as_str() == "/apps") };
        outlooks(2.0, &policy.exact_specs(), found).remove(&CgroupPath::new(rules[0].0)).unwrap_or_default()
    }

    #[test]
    fn derived_weights_deliver_requests_among_siblings() {
        let outlook = outlook_of(&[DB, ("apps/one", SHARED)], None);
        assert_eq!((outlook.assured.map(|cores| (cores * 100.0).round()), outlook.cap), (Some(167.0), None));
    }

    #[test]
    fn a_borrower_under_another_parent_must_be_recalled() {
        assert_eq!(
            outlook_of(&[DB, ("jobs/one", ELASTIC)], None),
            Outlook { assured: Some(1.0), ..Outlook::default() }
        );
    }

    #[test]
    fn where_no_recall_can_help_the_ancestor_is_named_with_a_weight_that_does() {
        let (path, problem) = outlook_of(&[DB, ("jobs/one", SHARED)], None).cap.unwrap();
        assert_eq!(path.as_str(), "/apps");
        assert!(problem.cause.contains("/apps, 100, caps the share of /apps/db at a predicted 1 cores"), "{problem}");
        assert!(problem.remedy.contains("cpu.weight = 300"), "{problem}");
        assert_eq!(
            outlook_of(&[DB, ("jobs/one", SHARED), ("apps", "cpu.weight = 300")], None),
            Outlook { assured: Some(1.5), ..Outlook::default() }
        );
    }

    #[test]
    fn a_parents_quota_is_shared_only_with_a_borrower_and_named_if_it_is_too_small() {
        let shared = |rules: &[(&str, &str)]| outlook_of(rules, Some(1.8)).shared_quotas;
        assert_eq!(shared(&[DB, ("apps/one", ELASTIC)]), [CgroupPath::new("apps")]);
        assert_eq!(shared(&[("apps/watched", ""), ("apps/one", ELASTIC)]), [CgroupPath::new("apps")]);
        assert_eq!(shared(&[DB, ("apps/one", SHARED)]), []);
        assert!(outlook_of(&[DB], Some(1.0)).cap.unwrap().1.cause.starts_with("the quota of /apps"));
    }

    #[test]
    fn revocable_work_is_owed_nothing_and_takes_nothing() {
        let batch = ("jobs/one", "cpu.request = 1.5\ncpu.revocable = true");
        assert_eq!([[DB, batch], [batch, DB]].map(|rules| outlook_of(&rules, None).assured), [Some(2.0), None]);
    }
}
