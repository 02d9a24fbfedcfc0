use super::*;

const HOG: Id = 1;
const NEIGHBOUR: Id = 2;
const BYSTANDER: Id = 3;
const TERMS: Terms =
    Terms { request: 30_000, limit: 180_000, period: 100_000, weight: 100, least_weight: None, credit: None };
const STEP: f64 = 0.1;

fn host(neighbour: Entitlement) -> Tuner {
    let mut tuner = Tuner::default();
    for borrower in [HOG, BYSTANDER] {
        tuner.set_entitlement(borrower, Entitlement { request: Some(0.3), ..Entitlement::default() });
        tuner.lend(borrower, TERMS, None, true);
    }
    tuner.set_entitlement(NEIGHBOUR, neighbour);
    assert_eq!(run(&mut tuner, 5.0, &[]), [], "by now the borrowing is lasting");
    tuner
}

/// Runs for `seconds` with every cgroup using a core, and gives the changes made.
fn run(tuner: &mut Tuner, seconds: f64, waits: &[(Id, Id, f64)]) -> Vec<(Id, u64, &'static str)> {
    let usage = Usage { total: STEP, own: STEP, ..Usage::default() };
    let sample = Sample {
        elapsed: Duration::from_secs_f64(STEP),
        cpus: 4.0,
        busy: 3.0 * STEP,
        squeezes: Vec::new(),
        usage: [HOG, NEIGHBOUR, BYSTANDER].into_iter().map(|id| (id, usage)).collect(),
        delays: Some(
            waits.iter().map(|&(victim, culprit, rate)| Delay { victim, culprit, seconds: rate * STEP }).collect(),
        ),
    };
    let mut changes = Vec::new();
    for _ in 0..(seconds / STEP) as usize {
        for Proposal { id, adjustment, reason } in tuner.step(&sample) {
            let (Adjustment::Quota(value) | Adjustment::Weight(value)) = adjustment;
            if adjustment == Adjustment::Quota(value) {
                tuner.note_quota(id, value, Duration::ZERO);
            }
            changes.push((id, value, reason.label()));
        }
    }
    changes
}

#[test]
fn the_same_counters_with_different_runqueue_data_give_different_decisions() {
    let decide = |waits| run(&mut host(Entitlement::default()), 1.0, waits);
    assert_eq!(decide(&[]), []);
    assert_eq!(decide(&[(NEIGHBOUR, HOG, 0.1)]), [], "a little waiting is no harm");
    assert_eq!(decide(&[(HOG, NEIGHBOUR, 3.0)]), [], "the borrower's own waiting is no harm");
    assert_eq!(decide(&[(NEIGHBOUR, HOG, 6.0)]), [(HOG, TERMS.request, "harm")]);
    assert_eq!(decide(&[(NEIGHBOUR, BYSTANDER, 6.0)]), [(BYSTANDER, TERMS.request, "harm")]);
}

#[test]
fn a_loan_returns_when_the_harm_ends() {
    let mut tuner = host(Entitlement::default());
    run(&mut tuner, 1.0, &[(NEIGHBOUR, HOG, 3.0)]);
    assert_eq!(run(&mut tuner, 1.2, &[]), [(HOG, TERMS.limit, "harm_ended")]);
}

#[test]
fn mild_harm_takes_only_part_of_a_loan() {
    let mut tuner = host(Entitlement::default());
    tuner.lend(HOG, Terms { request: 10_000, ..TERMS }, Some(TERMS.limit), true);
    let changes = run(&mut tuner, 2.2, &[(NEIGHBOUR, HOG, 0.7)]);
    assert!(matches!(changes[..], [(HOG, quota, "harm")] if quota > 20_000 && quota < 100_000), "{changes:?}");
}

#[test]
fn only_protected_neighbours_cause_a_recall() {
    let recalls = |neighbour| {
        let mut tuner = host(neighbour);
        run(&mut tuner, 1.0, &[]);
        !run(&mut tuner, 1.0, &[(NEIGHBOUR, HOG, 3.0)]).is_empty()
    };
    assert!(recalls(Entitlement { request: Some(1.0), ..Entitlement::default() }));
    assert!(!recalls(Entitlement { request: Some(0.2), ..Entitlement::default() }), "it is past its request");
    assert!(!recalls(Entitlement { revocable: true, ..Entitlement::default() }));
    assert!(!recalls(Entitlement { parent: Some(HOG), ..Entitlement::default() }), "it is inside the borrower");
}

#[test]
fn a_loan_reopens_at_once_under_lowered_terms() {
    let mut tuner = host(Entitlement::default());
    let Terms { limit, period, .. } = TERMS;
    tuner.granted(HOG, Grant { before: Some(TERMS.request), quota: limit, limit, period }, Duration::ZERO);
    tuner.lend(HOG, Terms { request: 20_000, limit: 60_000, ..TERMS }, Some(20_000), true);
    assert_eq!(run(&mut tuner, 0.2, &[]), [(HOG, 60_000, "room")]);
}

#[test]
fn the_weight_goes_first_and_the_quota_only_if_the_harm_remains() {
    let recall = |path, least_weight| {
        let mut tuner = Tuner::default();
        tuner.set_entitlement(
            HOG,
            Entitlement { path: CgroupPath::new("a/hog"), request: Some(0.3), ..Entitlement::default() },
        );
        tuner.set_entitlement(
            NEIGHBOUR,
            Entitlement { path: CgroupPath::new(path), request: Some(1.0), ..Entitlement::default() },
        );
        tuner.lend(HOG, Terms { least_weight, ..TERMS }, None, true);
        run(&mut tuner, 1.0, &[(NEIGHBOUR, HOG, 60.0)])
    };
    let cut = (HOG, TERMS.request, "harm");
    assert_eq!(recall("a/web/worker", Some(1)), [(HOG, 33, "harm"), cut]);
    assert_eq!(recall("a/web", Some(40)), [(HOG, 40, "harm"), cut], "the floor holds");
    assert_eq!(recall("a/web", None), [cut]);
    assert_eq!(recall("b/web", Some(1)), [cut], "a weight does nothing across parents");
}

#[test]
fn a_tiny_request_is_recalled_for_real_borrowing_and_not_for_waking_up() {
    // The neighbour is harmed in one case, and short of its request in the other.
    for (assured, wait) in [(None, 0.6), (Some(0.5), 0.001)] {
        let is_recalled = |used: fn(usize) -> f64| {
            let mut tuner = Tuner::default();
            tuner.set_entitlement(HOG, Entitlement { request: Some(0.001), ..Entitlement::default() });
            tuner.set_entitlement(NEIGHBOUR, Entitlement { request: Some(1.0), assured, ..Entitlement::default() });
            tuner.lend(HOG, Terms { request: 1000, limit: 1_000_000, period: 1_000_000, ..TERMS }, None, true);
            let usage = |total| Usage { total, own: total, ..Usage::default() };
            let behind = |culprit, seconds| Delay { victim: NEIGHBOUR, culprit, seconds };
            (0..100).any(|step| {
                let sample = Sample {
                    elapsed: Duration::from_secs_f64(STEP),
                    cpus: 2.0,
                    busy: 2.0 * STEP,
                    usage: [(HOG, usage(used(step))), (NEIGHBOUR, usage(0.5 * STEP))].into_iter().collect(),
                    delays: Some(vec![behind(HOG, wait), behind(UNTRACKED, STEP)]),
                    squeezes: Vec::new(),
                };
                !tuner.step(&sample).is_empty()
            })
        };
        assert!(!is_recalled(|step| if step % 20 == 0 { 0.001 } else { 0.0 }), "{assured:?}");
        assert!(is_recalled(|_| 0.002), "{assured:?}");
    }
}

/// Plays `idle` steps in which the neighbour waits only behind cgroups that wake, and then some with the hog at
/// `cores`. Gives the step of the first recall, counted from the hog's start, and how many samples were judged before.
fn recall_among(dozers: u64, idle: u64, cores: f64) -> (Option<u64>, u64) {
    let (mut tuner, first_dozer) = (Tuner::default(), 10);
    for id in (first_dozer..first_dozer + dozers).chain([HOG]) {
        tuner.set_entitlement(id, Entitlement { request: Some(0.3), ..Entitlement::default() });
        tuner.lend(id, TERMS, None, true);
    }
    tuner.set_entitlement(NEIGHBOUR, Entitlement { request: Some(1.0), ..Entitlement::default() });
    let mut judged = 0;
    for step in 0..idle + 100 {
        let (culprit, rate, wait) =
            if step < idle { (first_dozer + step % dozers, 0.01, 0.01) } else { (HOG, cores, 6.0) };
        let usage = |rate| Usage { total: rate * STEP, own: rate * STEP, ..Usage::default() };
        let proposals = tuner.step(&Sample {
            elapsed: Duration::from_secs_f64(STEP),
            cpus: 2.0,
            busy: (rate + 0.5) * STEP,
            usage: [(culprit, usage(rate)), (NEIGHBOUR, usage(0.5))].into_iter().collect(),
            delays: Some(vec![Delay { victim: NEIGHBOUR, culprit, seconds: wait * STEP }]),
            squeezes: Vec::new(),
        });
        judged += u64::from(step < idle && !tuner.is_in_a_lull());
        if let Some(proposal) = proposals.first() {
            assert_eq!(proposal.id, HOG);
            return (Some(step - idle), judged);
        }
    }
    (None, judged)
}

#[test]
fn a_crowd_that_does_not_borrow_is_judged_about_once_a_second() {
    assert_eq!(recall_among(1, 91, 0.0), (None, 91));
    assert_eq!(recall_among(lull::CROWD as u64, 91, 0.0), (None, 11));
}

#[test]
fn a_lull_does_not_delay_a_recall() {
    for (idle, cores) in (20..30).flat_map(|idle| [(idle, 1.5), (idle, 0.5)]) {
        let [alone, in_a_crowd] = [1, lull::CROWD as u64].map(|dozers| recall_among(dozers, idle, cores).0);
        assert!(alone.is_some() && in_a_crowd == alone, "{idle}, {cores}: {alone:?}, {in_a_crowd:?}");
    }
}
