//! Tuning without the probe, from `cpu.stat` and pressure stall figures alone.
//!
//! Nothing here tells who waits behind whom. So borrowers get only what is left after everyone
//! else has been allowed twice their use, and nothing while a protected cgroup stalls.

use super::{Loans, Reason, Sample, Tuning, member::Members};

const HEADROOM: f64 = 2.0;
/// A hold moves only by these factors or more.
const LEAST_CUT: f64 = 0.8;
const LEAST_EASING: f64 = 1.25;

pub fn share_spare(now: f64, tuning: &Tuning, sample: &Sample, members: &Members, loans: &mut Loans) {
    let elapsed = sample.elapsed.as_secs_f64();
    let used = |id| sample.usage.get(&id).map_or(0.0, |usage| usage.total / elapsed);
    let borrowers: Vec<_> = loans.iter().filter(|(id, _)| !members.is_modest(**id) && used(**id) > 0.0).collect();
    let is_borrower = |id| borrowers.binary_search_by_key(&id, |(id, _)| **id).is_ok();
    let outermost =
        || borrowers.iter().filter(|(id, _)| !members.lineage(**id).skip(1).any(|(above, _)| is_borrower(above)));
    let others = (sample.busy / elapsed - outermost().map(|(id, _)| used(**id)).sum::<f64>()).max(0.0);
    let requests: f64 = outermost().map(|(_, loan)| loan.request_cores()).sum();
    let weights: u64 = borrowers.iter().map(|(_, loan)| loan.terms.weight).sum();

    // Pressure counts throttled tasks and sub-cgroups as stalled, so it says nothing of a cgroup
    // that is throttled or holds a borrower.
    let above_borrowers: Vec<_> =
        borrowers.iter().flat_map(|(id, _)| members.lineage(**id).map(|(id, _)| id)).collect();
    let someone_stalls = !borrowers.is_empty()
        && sample.usage.iter().any(|(id, usage)| {
            let tolerated =
                (usage.total * tuning.tolerated_slowdown).max(tuning.tolerated_wait.as_secs_f64() * elapsed);
            usage.stalled > tolerated
                && usage.throttled == 0.0
                && members.is_modest(*id)
                && !above_borrowers.contains(id)
        });
    let spare = if someone_stalls { 0.0 } else { (sample.cpus - HEADROOM * others - requests).max(0.0) };

    let borrowers: Vec<_> = borrowers.iter().map(|(id, _)| **id).collect();
    for (id, loan) in loans {
        // A cgroup that does not borrow yet is given the share that it would have if it began.
        let weights = if borrowers.binary_search(id).is_ok() { weights } else { weights + loan.terms.weight };
        let share = loan.request_cores() + spare * loan.terms.weight as f64 / weights as f64;
        if share < LEAST_CUT * loan.allowed_cores() || spare == 0.0 {
            loan.hold_at(share, Reason::HostBusy { spare });
            loan.harmed_at = now;
        } else if share > (LEAST_EASING * loan.allowed_cores()).min(loan.limit_cores()) && loan.may_return(now, tuning)
        {
            loan.ease_to(share, Reason::HostSpare { spare });
        }
    }
}
