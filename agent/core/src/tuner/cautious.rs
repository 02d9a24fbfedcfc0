//! Tuning without the probe, from `cpu.stat` and pressure stall figures alone.
//!
//! Nothing here tells who waits behind whom. So borrowers get only what is left after everyone
//! else has been allowed twice their use, and nothing while a protected cgroup stalls.

use super::{Id, Reason, Sample, Tuner, member::Member};

const HEADROOM: f64 = 2.0;
/// A hold moves only by these factors or more.
const LEAST_CUT: f64 = 0.8;
const LEAST_EASING: f64 = 1.25;

impl Tuner {
    pub(super) fn share_spare(&mut self, sample: &Sample) {
        let (now, elapsed) = (self.now, sample.elapsed.as_secs_f64());
        let used = |id| sample.usage.get(&id).map_or(0.0, |usage| usage.total / elapsed);
        let borrows = |(id, member): &(Id, &Member)| member.loan.is_some() && member.presses(now) && used(*id) > 0.0;
        let borrowers: Vec<_> = self.watched().filter(borrows).collect();
        let is_borrower = |id| borrowers.binary_search_by_key(&id, |(id, _)| *id).is_ok();
        let is_outermost = |(id, _): &&(Id, &Member)| !self.members.lineage(*id).skip(1).any(|(it, _)| is_borrower(it));
        let outermost = || borrowers.iter().filter(is_outermost);
        let others = (sample.busy / elapsed - outermost().map(|(id, _)| used(*id)).sum::<f64>()).max(0.0);
        let requests: f64 = outermost().flat_map(|(_, it)| &it.loan).map(|loan| loan.request_cores()).sum();
        let weights: f64 = borrowers.iter().map(|(_, member)| self.weight_of(&member.entitlement.path)).sum();

        // Pressure counts throttled tasks and sub-cgroups as stalled, so it says nothing of a cgroup
        // that is throttled or holds a borrower.
        let above_borrowers: Vec<_> =
            borrowers.iter().flat_map(|(id, _)| self.members.lineage(*id).map(|(id, _)| id)).collect();
        let is_modest = |it: &Member| {
            !it.entitlement.revocable
                && (it.entitlement.protected || it.entitlement.request.is_none() || !it.presses(now))
        };
        let someone_stalls = !borrowers.is_empty()
            && sample.usage.iter().any(|(id, usage)| {
                let tolerated = (usage.total * self.tuning.tolerated_slowdown)
                    .max(self.tuning.tolerated_wait.as_secs_f64() * elapsed);
                usage.stalled > tolerated
                    && usage.throttled == 0.0
                    && self.members.get(id).is_none_or(is_modest)
                    && !above_borrowers.contains(id)
            });
        let spare = if someone_stalls { 0.0 } else { (sample.cpus - HEADROOM * others - requests).max(0.0) };

        // A cgroup that does not borrow yet is given the share that it would have if it began.
        let part = |(id, member): (&Id, &Member)| {
            let weight = member.loan.as_ref().map(|_| self.weight_of(&member.entitlement.path))?;
            Some((*id, weight / if is_borrower(*id) { weights } else { weights + weight }))
        };
        for (id, part) in self.members.iter().filter_map(part).collect::<Vec<_>>() {
            let Some(loan) = self.members.get_mut(&id).and_then(|member| member.loan.as_mut()) else { continue };
            let (share, allowed) = (loan.request_cores() + spare * part, loan.allowed_cores());
            if share < LEAST_CUT * allowed || spare == 0.0 {
                loan.hold_at(share, Reason::HostBusy { spare });
                loan.harmed_at = now;
            } else if share > (LEAST_EASING * allowed).min(loan.limit_cores()) && loan.may_return(now, &self.tuning) {
                loan.ease_to(share, Reason::HostSpare { spare });
            }
            self.watched.insert(id);
        }
    }
}
