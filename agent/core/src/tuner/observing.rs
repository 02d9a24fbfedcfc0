//! Brings the members up to date with one sample.

use rustc_hash::FxHashMap;

use super::{
    Delay, Id, P, Sample, Tuner,
    average::Span,
    habit::{Kind, Room},
    member::{Activity, Member},
};
use crate::model::{Squeeze, Wakeups};

impl Tuner {
    pub(super) fn observe(&mut self, sample: &Sample, span: Span) {
        let Self { members, watched, .. } = self;
        watched.retain(|id| members.get(id).is_some_and(|member| !member.is_settled()));
        let activities = self.activities(sample, span.elapsed);
        self.watched.extend(sample.usage.keys());
        for id in &self.watched {
            let Some(member) = self.members.get_mut(id) else { continue };
            let usage = sample.usage.get(id).copied().unwrap_or_default();
            let used = if member.entitlement.is_whole() { usage.total } else { usage.own } / span.elapsed;
            let latest = Activity { used, ..activities.get(id).copied().unwrap_or_default() };
            member.observe(span, latest, usage.total, sample.cpus);
        }
        self.divide_shared_requests(span.now);
        if let Some(delays) = &sample.delays {
            let squeezes: Vec<_> = sample.squeezes.iter().flat_map(|squeeze| self.blame(squeeze, span.now)).collect();
            delays.iter().chain(&squeezes).for_each(|delay| self.note_delay(delay, span));
            self.note_wakeups(&sample.wakeups, span);
            self.follow_habits(span, sample.cpus);
            self.note_services(span.now);
            let hungry = self.watched().filter(|(_, member)| member.kind() == Kind::Hungry);
            let spare = self.idle_cores + hungry.map(|(_, member)| member.latest.used).sum::<f64>();
            self.spare_share.add(span, span.elapsed * spare / sample.cpus);
        }
    }

    /// What a pod requests as a whole goes to its containers by how much each wants.
    fn divide_shared_requests(&mut self, now: f64) {
        let sharing = self.watched().filter_map(|(id, member)| {
            let (own, shared) = member.entitlement.shares_request?;
            let wanted = (member.cores(now).max(member.latest.demand()) - own).max(P.busy_cores);
            Some((id, member.entitlement.path.parent(), own, shared, wanted))
        });
        let sharing = Vec::from_iter(sharing);
        for (id, pod, own, shared, wanted) in &sharing {
            let together: f64 = sharing.iter().filter(|it| it.1 == *pod).map(|it| it.4).sum();
            self.members.entry(*id).and_modify(|it| it.entitlement.request = Some(own + shared * wanted / together));
        }
    }

    /// They are remembered for a while, so that one which runs now and then moves no weights to and fro.
    fn note_services(&mut self, now: f64) {
        self.services.retain(|_, busy_at| now - *busy_at < P.first_retry_seconds);
        let is_busy = |id: &&Id| self.members.get(id).is_some_and(|it| it.habit.is_proven() && it.is_busy(now));
        self.services.extend(self.watched.iter().filter(is_busy).map(|id| (*id, now)));
    }

    /// Without their use.
    fn activities(&self, sample: &Sample, elapsed: f64) -> FxHashMap<Id, Activity> {
        let mut activities = FxHashMap::<Id, Activity>::default();
        for (id, usage) in &sample.usage {
            let squeezed: f64 = sample.squeezes.iter().filter(|it| it.victim == *id).map(|it| it.seconds).sum();
            for (whole, _) in self.members.wholes(*id) {
                let activity = activities.entry(whole).or_default();
                activity.sleeps += usage.sleeps as f64 / elapsed;
                activity.rested += usage.rested / elapsed;
                activity.waited += (usage.waited + squeezed) / elapsed;
                activity.throttled += (usage.throttled - squeezed).max(0.0) / elapsed;
            }
        }
        activities
    }

    /// Waiting for a shared quota counts as waiting behind the borrowers under it, by how much they use.
    fn blame(&self, &Squeeze { victim, ref ancestor, seconds }: &Squeeze, now: f64) -> Vec<Delay> {
        let is_under = |(id, member): &(Id, &Member)| {
            member.loan.is_some()
                && member.entitlement.path.is_below(ancestor)
                && self.members.apart(*id, victim).next().is_some()
        };
        let borrowers: Vec<_> = self.watched().filter(is_under).map(|(id, member)| (id, member.cores(now))).collect();
        let total: f64 = borrowers.iter().map(|(_, cores)| cores).sum();
        let share = |(culprit, cores)| Delay { victim, culprit, seconds: seconds * cores / total };
        borrowers.into_iter().filter(|(_, cores)| *cores > 0.0).map(share).collect()
    }

    fn note_delay(&mut self, delay: &Delay, span: Span) {
        let culprit = self.members.answerable(delay.culprit, delay.victim);
        if self.members.lineage(delay.victim).any(|(id, _)| id == culprit) {
            return;
        }
        let is_outside = |id: &Id| *id == delay.victim || self.members.apart(*id, culprit).next().is_some();
        let victims: Vec<_> = self.members.wholes(delay.victim).map(|(id, _)| id).filter(is_outside).collect();
        for id in victims {
            self.members.entry(id).and_modify(|victim| victim.behind.add(culprit, span, delay.seconds));
        }
    }

    fn note_wakeups(&mut self, wakeups: &[Wakeups], span: Span) {
        let answerable = |it: &Wakeups| (it.woken, self.members.answerable(it.waker, it.woken), it.count);
        let pairs: Vec<_> = wakeups.iter().map(answerable).collect();
        for &(woken, waker, count) in &pairs {
            self.members.entry(woken).and_modify(|member| member.woken_by.add(waker, span, count as f64));
        }
        // Waking that goes both ways is a call and its answer. One way alone may be a hog that writes to a log.
        for (caller, backend, _) in pairs {
            let calls = self.members.get(&caller).zip(self.members.get(&backend)).is_some_and(|(client, server)| {
                client.habit.kind() == Kind::Service
                    && !client.entitlement.is_starting
                    && client.depends_on(backend, span.now)
                    && server.woken_by.of(caller, span.now) > P.noticeable * client.woken_by.of(backend, span.now)
            });
            if calls {
                self.members.entry(backend).and_modify(|it| it.called_until = Some(span.now + P.rest_seconds));
            }
        }
    }

    /// Of two that are flat out together, the one whose threads stopped sleeping first is taken to hold the other back.
    fn follow_habits(&mut self, span: Span, cpus: f64) {
        let surplus = |(id, member): (Id, &Member)| {
            let ease = if member.habit.kind() == Kind::Service && !member.entitlement.is_starting {
                member.habit.trace_of_ease
            } else {
                f64::MIN
            };
            let cores = member.latest.used - P.margin * member.request();
            (member.habit.is_flat_out && cores > 0.0).then_some((id, ease, cores))
        };
        let flat: Vec<_> = self.watched().filter_map(surplus).collect();
        let demoted: Vec<_> =
            self.watched().filter(|(_, it)| it.is_demoted()).map(|(_, it)| (it.rank(), it.latest.used)).collect();
        for id in &self.watched {
            let Some(member) = self.members.get_mut(id) else { continue };
            let below = demoted.iter().filter(|(rank, _)| *rank < member.rank());
            let slack = self.idle_cores + below.map(|(_, cores)| cores).sum::<f64>();
            let (latest, room) = (member.latest, member.room(cpus));
            let earlier = flat.iter().filter(|(other, ease, _)| other != id && *ease < member.habit.trace_of_ease);
            let is_crowded_out = latest.used * P.margin < room
                && latest.waited > P.noticeable * latest.used
                && earlier.map(|(.., cores)| cores).sum::<f64>() > P.noticeable * room;
            let is_restrained =
                member.gives_way() || member.loan.as_ref().is_some_and(|loan| loan.restraint().is_some());
            let is_held_back = is_crowded_out || (is_restrained && member.habit.kind() == Kind::Service);
            member.habit.observe(span, latest, member.used.at(span.now), Room { most: room, slack, is_held_back });
            // A start is flat out by nature, and says nothing of what follows it.
            if member.entitlement.is_starting {
                member.habit.standing = member.habit.standing.max(0.0);
            }
        }
    }
}
