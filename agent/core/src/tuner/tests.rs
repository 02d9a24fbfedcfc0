//! Single decisions, from made-up samples.

use super::*;
use crate::model::{Usage, Wakeups};

const HOG: Id = 1;
const VICTIM: Id = 2;
const BYSTANDER: Id = 3;
const PARENT: Id = 4;
const STEP: f64 = 0.1;

/// Each use and wait is in seconds for each second.
#[derive(Default)]
struct Host {
    tuner: Tuner,
    cpus: f64,
    /// What each cgroup would use, and the share of that which its threads earn by sleeping.
    loads: BTreeMap<Id, (f64, f64)>,
    quotas: BTreeMap<Id, (u64, Terms)>,
    wakeups: Vec<Wakeups>,
}

type Change = (Id, Adjustment, &'static str);

fn quota(cores: f64) -> Adjustment {
    Adjustment::Quota((cores * 1e5).round() as u64)
}

impl Host {
    fn new(cpus: f64) -> Self {
        let mut host = Self { cpus, ..Self::default() };
        host.tuner.set_tuning(Tuning::default());
        host
    }

    /// A hog of 0.3 to 1.8 cores that has been found hungry, beside a service, on a host that they fill.
    fn usual(victim: Entitlement) -> Self {
        let mut host = Self::new(3.0);
        host.add_borrower(HOG, "a/hog", (0.3, 1.8), 1.8);
        host.add_borrower(BYSTANDER, "a/bystander", (0.1, 1.8), 0.9);
        host.tuner.set_entitlement(VICTIM, Entitlement { path: CgroupPath::new("a/victim"), ..victim });
        host.loads.insert(VICTIM, (1.0, 1.0));
        assert_eq!(host.run(3.0, &[]), []);
        host
    }

    fn add_borrower(&mut self, id: Id, path: &str, (request, limit): (f64, f64), wanted: f64) {
        let (path, micros) = (CgroupPath::new(path), |cores: f64| (cores * 1e5).round() as u64);
        let terms = Terms { request: micros(request), limit: micros(limit), period: 100_000, credit: None };
        let (request, limit) = (Some(request), Some(limit));
        let entitlement =
            Entitlement { path, request, limit, claims_request: true, may_be_demoted: true, ..Entitlement::default() };
        self.tuner.set_entitlement(id, entitlement);
        self.quotas.insert(id, (self.tuner.lend(id, terms, None, true), terms));
        self.loads.insert(id, (wanted, 0.0));
    }

    fn give_lever(&mut self, id: Id, path: &str, least: u64) {
        let lever = Lever { least, may_idle: least == 1, ..Lever::fixed(100) };
        self.tuner.set_lever(id, &CgroupPath::new(path), Some(lever));
    }

    fn restart(&mut self) {
        let next = Tuner::succeeding(self.tuner.hand_over());
        let last = std::mem::replace(&mut self.tuner, next);
        self.tuner.set_tuning(last.tuning);
        for (id, member) in last.members.iter().filter(|(id, _)| **id != UNTRACKED) {
            self.tuner.set_entitlement(*id, member.entitlement.clone());
        }
        last.levers.iter().for_each(|(path, (id, lever))| self.tuner.set_lever(*id, path, Some(*lever)));
        self.quotas.iter().for_each(|(id, (quota, terms))| _ = self.tuner.lend(*id, *terms, Some(*quota), true));
    }

    fn sample(&self, waits: &[(Id, Id, f64)]) -> Sample {
        let mut sample = Sample { elapsed: Duration::from_secs_f64(STEP), cpus: self.cpus, ..Sample::default() };
        for (&id, &(wanted, ease)) in &self.loads {
            let allowed = self.tuner.members.lineage(id).filter_map(|(id, _)| self.quotas.get(&id));
            let own = allowed.map(|(quota, terms)| terms.cores(*quota)).fold(wanted, f64::min) * STEP;
            let waited = waits.iter().filter(|(victim, ..)| *victim == id).map(|(.., rate)| rate * STEP).sum();
            let (rested, sleeps) = (ease * own, (10.0 * ease) as u64);
            let usage = sample.usage.entry(id).or_default();
            *usage = Usage { own, rested, sleeps, waited, throttled: wanted * STEP - own, ..*usage };
            self.tuner.members.lineage(id).for_each(|(id, _)| sample.usage.entry(id).or_default().total += own);
            sample.busy += own;
        }
        let delay = |&(victim, culprit, rate): &(Id, Id, f64)| Delay { victim, culprit, seconds: rate * STEP };
        Sample { delays: Some(waits.iter().map(delay).collect()), wakeups: self.wakeups.clone(), ..sample }
    }

    fn run(&mut self, seconds: f64, waits: &[(Id, Id, f64)]) -> Vec<Change> {
        let mut changes = Vec::new();
        for _ in 0..(seconds / STEP).round() as usize {
            for Proposal { id, adjustment, reason, .. } in self.tuner.step(&self.sample(waits)) {
                if let (Adjustment::Quota(quota), Some((before, terms))) = (adjustment, self.quotas.get_mut(&id)) {
                    let (before, limit, period) = (Some(std::mem::replace(before, quota)), terms.limit, terms.period);
                    self.tuner.granted(id, Grant { before, quota, limit, period }, Duration::ZERO);
                    self.tuner.note_quota(id, quota, Duration::ZERO);
                }
                changes.push((id, adjustment, reason.label()));
            }
        }
        changes
    }
}

#[test]
fn the_same_counters_with_different_runqueue_data_give_different_decisions() {
    let decide = |waits| Host::usual(Entitlement::default()).run(1.0, waits);
    assert_eq!(decide(&[(VICTIM, HOG, 0.1)]), [], "a little waiting is not worth a quota");
    assert_eq!(decide(&[(HOG, VICTIM, 3.0)]), [], "a hog's own waiting is no harm");
    assert_eq!(decide(&[(HOG, BYSTANDER, 3.0)]), [], "hogs share by weight");
    assert_eq!(decide(&[(VICTIM, HOG, 6.0)]), [(HOG, quota(0.3), "harm")]);
    assert_eq!(decide(&[(VICTIM, BYSTANDER, 6.0)]), [(BYSTANDER, quota(0.1), "harm")]);
}

#[test]
fn a_loan_grows_back_while_the_victim_is_unharmed_and_is_whole_when_it_leaves() {
    let mut host = Host::usual(Entitlement::default());
    host.run(1.0, &[(VICTIM, HOG, 3.0)]);
    let changes = host.run(1.5, &[]);
    assert!(matches!(changes[..], [(HOG, Adjustment::Quota(..180_000), "harm_eased"), ..]), "{changes:?}");
    host.loads.remove(&VICTIM);
    assert_eq!(host.run(1.5, &[]).last(), Some(&(HOG, quota(1.8), "harm_ended")));
}

#[test]
fn only_a_higher_rank_with_no_idle_cpus_open_to_it_causes_a_recall() {
    let recalls = |victim, cpus| !Host { cpus, ..Host::usual(victim) }.run(1.0, &[(VICTIM, HOG, 3.0)]).is_empty();
    assert!(
        recalls(Entitlement { request: Some(0.2), ..Entitlement::default() }, 3.0),
        "a service may pass its request"
    );
    assert!(!recalls(Entitlement { priority: -1, ..Entitlement::default() }, 3.0));
    assert!(!recalls(Entitlement { revocable: true, ..Entitlement::default() }, 3.0));
    assert!(!recalls(Entitlement { parent: Some(HOG), ..Entitlement::default() }, 3.0), "it is inside the borrower");
    assert!(!recalls(Entitlement::default(), 30.0));
    assert!(recalls(Entitlement { is_confined: true, ..Entitlement::default() }, 30.0));
}

#[test]
fn a_loan_reopens_at_once_under_lowered_terms() {
    let mut host = Host::usual(Entitlement::default());
    let terms = Terms { request: 20_000, limit: 60_000, period: 100_000, credit: None };
    host.quotas.insert(HOG, (host.tuner.lend(HOG, terms, Some(20_000), true), terms));
    assert_eq!(host.run(0.2, &[]), [(HOG, quota(0.6), "room")]);
}

#[test]
fn the_quota_is_cut_only_where_no_weight_can_act() {
    let changes = |victims_path, least| {
        let mut host = Host::usual(Entitlement::default());
        host.loads.remove(&BYSTANDER);
        [VICTIM, BYSTANDER].into_iter().for_each(|id| host.tuner.forget(id));
        host.tuner
            .set_entitlement(VICTIM, Entitlement { path: CgroupPath::new(victims_path), ..Entitlement::default() });
        host.give_lever(HOG, "a/hog", least);
        host.run(0.4, &[(VICTIM, HOG, 60.0)])
    };
    let (cut, lowered) = ((HOG, quota(0.3), "harm"), |share| (HOG, Adjustment::Share(share), "harm"));
    let restored = (HOG, Adjustment::Share(Share::Weight(100)), "request");
    assert_eq!(changes("a/web/worker", 1), [lowered(Share::Idle)]);
    assert_eq!(changes("a/web", 40), [lowered(Share::Weight(40)), cut, restored], "the floor holds");
    assert_eq!(changes("a/web", 100), [cut]);
    assert_eq!(changes("b/web", 1), [cut], "a weight does nothing across parents");
}

#[test]
fn a_hog_is_not_cut_for_one_that_it_wakes_and_ranks_as_a_service_while_one_calls_it() {
    let outcome = |pairs: &[(Id, Id)]| {
        let mut host = Host::usual(Entitlement::default());
        host.wakeups = pairs.iter().map(|&(waker, woken)| Wakeups { waker, woken, count: 5 }).collect();
        (host.run(1.0, &[(VICTIM, HOG, 6.0)]).len(), host.tuner.is_hungry(HOG))
    };
    assert_eq!(outcome(&[(VICTIM, HOG)]), (1, true));
    assert_eq!(outcome(&[(HOG, VICTIM)]), (0, true));
    assert_eq!(outcome(&[(HOG, VICTIM), (VICTIM, HOG)]), (0, false));
}

#[test]
fn a_tiny_sidecar_does_not_hide_a_large_hog() {
    let mut host = Host::new(52.0);
    host.add_borrower(HOG, "hog", (4.0, 48.0), 48.0);
    host.add_borrower(BYSTANDER, "sidecar", (0.01, 0.1), 0.012);
    host.tuner.set_entitlement(VICTIM, Entitlement { path: CgroupPath::new("api"), ..Entitlement::default() });
    host.loads.insert(VICTIM, (4.0, 1.0));
    host.run(3.0, &[]);
    assert_eq!(host.run(0.5, &[(VICTIM, BYSTANDER, 0.025), (VICTIM, HOG, 4.0)]), [(HOG, quota(4.0), "harm")]);
}

#[test]
fn a_loan_of_many_threads_that_has_just_returned_is_recalled_without_delay() {
    let mut host = Host::new(64.0);
    host.add_borrower(HOG, "hog", (2.0, 4.0), 64.0);
    host.tuner.set_entitlement(VICTIM, Entitlement { path: CgroupPath::new("api"), ..Entitlement::default() });
    host.run(3.0, &[]);
    for _ in 0..3 {
        host.loads.insert(VICTIM, (1.0, 1.0));
        let delay = (1..100).find(|_| !host.run(STEP, &[(VICTIM, HOG, 6.0)]).is_empty());
        assert!(delay.is_some_and(|steps| steps <= 10), "{delay:?} periods");
        host.loads.remove(&VICTIM);
        assert!((0..100).any(|_| host.run(STEP, &[]) == [(HOG, quota(4.0), "harm_ended")]));
    }
}

#[test]
fn an_elastic_parent_with_tracked_children_keeps_a_calm_quota() {
    let mut host = Host::new(4.0);
    host.add_borrower(HOG, "team", (0.5, 4.0), 0.0);
    host.tuner.set_entitlement(
        BYSTANDER,
        Entitlement { path: CgroupPath::new("team/job"), parent: Some(HOG), ..Entitlement::default() },
    );
    host.tuner.set_entitlement(VICTIM, Entitlement { path: CgroupPath::new("api"), ..Entitlement::default() });
    host.loads.extend([(BYSTANDER, (4.0, 0.0)), (VICTIM, (1.0, 1.0))]);
    let mut changes = Vec::new();
    for _ in 0..550 {
        let wait = 0.6 * (host.quotas[&HOG].1.cores(host.quotas[&HOG].0) - 0.5);
        changes.extend(host.run(STEP, &[(VICTIM, BYSTANDER, wait)]));
    }
    assert!((1..=9).contains(&changes.len()) && changes.iter().all(|(id, ..)| *id == HOG), "{changes:?}");
}

#[test]
fn a_sample_costs_nothing_for_cgroups_that_are_idle() {
    let mut host = Host::usual(Entitlement::default());
    (10..1010).for_each(|id| host.add_borrower(id, &id.to_string(), (0.01, 0.1), 0.01));
    host.loads.iter_mut().filter(|(id, _)| **id >= 10).for_each(|(_, (_, ease))| *ease = 1.0);
    host.run(STEP, &[]);
    host.loads.retain(|id, _| *id < 10);
    host.run(2.0 * STEP, &[]);
    assert_eq!(Vec::from_iter(host.tuner.watched), [HOG, VICTIM, BYSTANDER]);
}

#[test]
fn a_runaway_whose_other_threads_still_serve_loses_its_rank_and_its_victim_does_not() {
    let mut host = Host::new(4.0);
    for (id, path, cores) in [(HOG, "runaway", 0.5), (VICTIM, "api", 2.5)] {
        host.add_borrower(id, path, (0.5, 4.0), cores);
        host.give_lever(id, path, 1);
        host.loads.insert(id, (cores, 1.0));
    }
    assert_eq!(host.run(6.0, &[]), []);
    host.loads.extend([(HOG, (2.0, 0.25)), (VICTIM, (2.0, 0.0))]);
    let changes = host.run(8.0, &[(VICTIM, HOG, 6.0), (HOG, VICTIM, 6.0)]);
    assert!(!changes.is_empty() && changes.iter().all(|(id, ..)| *id == HOG), "{changes:?}");
}

#[test]
fn a_hog_that_is_starved_on_a_full_host_is_not_taken_to_be_at_rest() {
    let mut host = Host::new(2.0);
    let cgroup = |path| Entitlement { path: CgroupPath::new(path), ..Entitlement::default() };
    host.tuner.set_entitlement(VICTIM, Entitlement { protected: true, ..cgroup("db") });
    for (id, path) in [(HOG, "build"), (BYSTANDER, "login")] {
        host.tuner.set_entitlement(id, Entitlement { may_be_demoted: true, yields_to_protected: true, ..cgroup(path) });
        host.give_lever(id, path, 1);
    }
    host.loads.extend([(VICTIM, (1.0, 1.0)), (HOG, (0.5, 0.0)), (BYSTANDER, (0.5, 0.0))]);
    host.run(1.0, &[(VICTIM, HOG, 1.0), (VICTIM, BYSTANDER, 1.0), (HOG, VICTIM, 1.0), (BYSTANDER, VICTIM, 1.0)]);
    host.loads.remove(&HOG);
    host.loads.insert(BYSTANDER, (0.99, 0.0));
    assert_eq!((host.run(5.0, &[]), host.tuner.share(HOG).map(|(share, _)| share)), (vec![], Some(Share::Idle)));
    host.loads.remove(&BYSTANDER);
    assert_eq!(host.run(STEP, &[]), [(HOG, Adjustment::Share(Share::Weight(100)), "borrowing_ended")]);
}

#[test]
fn hogs_give_way_together_to_tasks_with_no_rule_and_so_still_share_by_weight() {
    let mut host = Host::new(2.0);
    for (id, path) in [(HOG, "one"), (BYSTANDER, "other")] {
        host.add_borrower(id, path, (0.2, 1.8), 0.95);
        host.give_lever(id, path, 1);
    }
    host.loads.insert(UNTRACKED, (0.1, 1.0));
    let among_hogs = [(HOG, BYSTANDER, 1.0), (BYSTANDER, HOG, 1.0)];
    assert_eq!(host.run(3.0, &among_hogs), []);
    host.run(1.0, &[among_hogs[0], among_hogs[1], (UNTRACKED, HOG, 0.05)]);
    assert_eq!([HOG, BYSTANDER].map(|id| host.tuner.share(id).map(|(share, _)| share)), [Some(Share::Idle); 2]);
}

#[test]
fn work_that_runs_now_and_then_moves_no_parents_weight_to_and_fro() {
    for (fitful, steady) in [(BYSTANDER, None), (VICTIM, Some(BYSTANDER))] {
        let mut host = Host::new(2.0);
        let cgroup = |path| Entitlement { path: CgroupPath::new(path), ..Entitlement::default() };
        let batch = Entitlement { may_be_demoted: true, yields_to_protected: true, ..cgroup("system/batch") };
        host.tuner.set_entitlement(VICTIM, Entitlement { protected: true, ..cgroup("system/db") });
        host.tuner.set_entitlement(HOG, batch);
        host.tuner.set_entitlement(BYSTANDER, cgroup("login"));
        host.give_lever(HOG, "system/batch", 1);
        host.tuner.set_lever(PARENT, &CgroupPath::new("system"), Some(Lever { most: 10_000, ..Lever::fixed(100) }));
        host.loads.insert(HOG, (1.8, 0.0));
        host.loads.extend(steady.map(|id| (id, (0.1, 1.0))));
        let mut changes = Vec::new();
        for _ in 0..10 {
            changes.extend(host.run(2.0, &[]));
            host.loads.insert(fitful, (0.05, 1.0));
            changes.extend(host.run(STEP, &[(fitful, HOG, 0.1)]));
            host.loads.remove(&fitful);
        }
        assert!(changes.iter().filter(|(id, ..)| *id == PARENT).count() <= 2, "{changes:?}");
        assert_eq!((host.tuner.share(PARENT), host.tuner.share(HOG).is_some()), (None, fitful == VICTIM));
    }
}

/// A hog gives way to a service. Tasks with no rule run a little, and a backend that never sleeps may serve the service.
fn settled_host(has_backend: bool) -> Host {
    let mut host = Host::new(3.0);
    for (id, path, cores) in [(HOG, "hog", 1.5), (VICTIM, "api", 0.4), (BYSTANDER, "backend", 0.0)] {
        host.add_borrower(id, path, (0.05, 3.0), cores);
        host.give_lever(id, path, 1);
    }
    host.loads.extend([(VICTIM, (0.4, 1.0)), (UNTRACKED, (0.01, 1.0))]);
    if has_backend {
        host.loads.insert(BYSTANDER, (1.0, 0.0));
        let calls = [(VICTIM, BYSTANDER), (BYSTANDER, VICTIM)];
        host.wakeups = calls.map(|(waker, woken)| Wakeups { waker, woken, count: 10 }).to_vec();
    }
    host.run(6.0, &[]);
    assert_eq!(host.tuner.share(HOG).map(|(share, _)| share), Some(Share::Idle));
    host
}

#[test]
fn a_successor_judges_its_first_samples_as_the_last_agent_would_have() {
    // For how long tasks with no rule are flat out before the restart, and for how long after.
    for (before, after) in [(0.0, STEP), (0.0, 3.0), (3.0, STEP)] {
        for has_backend in [false, true] {
            let changes = [false, true].map(|restarts| {
                let mut host = settled_host(has_backend);
                host.loads.insert(UNTRACKED, (1.0, 0.0));
                host.run(before, &[]);
                host.wakeups.clear();
                if restarts {
                    host.restart();
                }
                host.run(after, &[])
            });
            assert_eq!(changes[1], changes[0], "{before} s before and {after} s after; backend: {has_backend}");
        }
    }
}

#[test]
fn short_bursts_of_modest_work_move_no_hogs_weight_to_and_fro() {
    let mut host = Host::new(2.0);
    for (id, path, cores) in [(HOG, "hog", 0.65), (VICTIM, "api", 1.25)] {
        host.add_borrower(id, path, (0.5, 2.0), cores);
        host.give_lever(id, path, 1);
    }
    host.tuner.set_entitlement(VICTIM, Entitlement { priority: 1, ..host.tuner.members[&VICTIM].entitlement.clone() });
    let mut changes_in = |rounds| {
        let round = |cores| {
            host.loads.insert(UNTRACKED, (cores, 1.0));
            host.run(STEP, &[(HOG, VICTIM, 3.0), (VICTIM, HOG, 0.1)])
        };
        [0.02, 0.02, 0.02, 0.02, 0.4].repeat(rounds).into_iter().flat_map(round).collect::<Vec<_>>()
    };
    let first = changes_in(6);
    assert!(matches!(first[..], [.., (HOG, Adjustment::Share(Share::Weight(40..=60)), _)]), "{first:?}");
    assert_eq!(changes_in(10), []);
}
