//! Who is protected: the groups that keep within their request, and those that have none.

use std::collections::HashMap;

use super::{Id, Sample, Standing, Usage};

/// Use is noisy, so a group counts as within its request up to this multiple of it.
const MARGIN: f64 = 1.15;
/// How many seconds' worth of its request a group may run ahead and stay protected.
const LEEWAY_SECONDS: f64 = 0.25;
/// The time constant of the running averages, in seconds. One period sets the least that means
/// anything, since a throttled group runs and rests once in each.
const AVERAGE_SECONDS: f64 = 0.1;
const STEADY_SECONDS: f64 = 0.4;

#[derive(Default)]
pub struct Member {
    pub standing: Standing,
    /// Cores in use lately.
    pub rate: f64,
    steady_rate: f64,
    /// Seconds throttled in each second, over the same time as `steady_rate`.
    throttled: f64,
    /// CPU seconds used past the request and its margin.
    ahead: f64,
}

impl Member {
    fn observe(&mut self, usage: Usage, elapsed: f64, fresh: f64, steady_fresh: f64) {
        self.rate += (usage.total / elapsed - self.rate) * fresh;
        self.steady_rate += (usage.total / elapsed - self.steady_rate) * steady_fresh;
        self.throttled += (usage.throttled / elapsed - self.throttled) * steady_fresh;
        let request = self.standing.request.unwrap_or(0.0);
        self.ahead = (self.ahead + usage.total - MARGIN * request * elapsed).clamp(0.0, 2.0 * LEEWAY_SECONDS * request);
    }

    fn is_within(&self, request: f64) -> bool {
        // A group that is held at its request gets all that it is owed, however long it waits.
        let wants_more = self.throttled > 0.25 && self.steady_rate > 0.7 * request;
        request > 0.0 && self.ahead <= LEEWAY_SECONDS * request && !wants_more
    }

    /// Its use as a multiple of its request.
    pub fn stretch(&self) -> Option<f64> {
        self.standing.request.map(|request| self.rate / request.max(f64::EPSILON))
    }
}

#[derive(Default)]
pub struct Members(pub HashMap<Id, Member>);

impl Members {
    pub fn observe(&mut self, sample: &Sample) {
        let elapsed = sample.elapsed.as_secs_f64();
        let [fresh, steady_fresh] = [AVERAGE_SECONDS, STEADY_SECONDS].map(|seconds| 1.0 - (-elapsed / seconds).exp());
        for (id, member) in &mut self.0 {
            member.observe(sample.usage.get(id).copied().unwrap_or_default(), elapsed, fresh, steady_fresh);
        }
    }

    pub fn rate(&self, id: Id) -> f64 {
        self.0.get(&id).map_or(0.0, |member| member.rate)
    }

    /// A cgroup, and then each tracked one above it.
    pub fn lineage(&self, id: Id) -> impl Iterator<Item = (Id, &Member)> {
        let find = |id| Some((id, self.0.get(&id)?));
        std::iter::successors(find(id), move |(_, member)| find(member.standing.parent?))
    }

    /// The nearest group at or above `id` that has a request.
    fn requester(&self, id: Id) -> Option<&Member> {
        self.lineage(id).map(|(_, member)| member).find(|member| member.standing.request.is_some())
    }

    pub fn is_protected(&self, id: Id) -> bool {
        !self.lineage(id).any(|(_, member)| member.standing.revocable)
            && self
                .requester(id)
                .is_none_or(|member| member.standing.request.is_some_and(|request| member.is_within(request)))
    }

    /// Whether `victim` has just begun to borrow about as hard as `borrower`. Groups that burst
    /// together would otherwise recall each other before either had used up its leeway.
    pub fn borrows_alike(&self, victim: Id, borrower: Id) -> bool {
        let stretches =
            self.requester(victim).and_then(Member::stretch).zip(self.0.get(&borrower).and_then(Member::stretch));
        stretches.is_some_and(|(victim, borrower)| victim > MARGIN && victim > 0.75 * borrower)
    }
}
