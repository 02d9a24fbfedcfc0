//! Recalls on one disk.
//!
//! While the disk is full and protected work waits behind borrowers, their limits are cut to a share of their measured
//! rates. Every cut is a trial, since a limit can also stall the victim, through a journal or a lock that they share.

use std::collections::{BTreeMap, VecDeque};

use super::{
    G, Reason,
    sample::{Sample, Wait},
};
use crate::{
    meter::{DISK_INTERVAL, Flow},
    model::{Id, IoLimit, LEAST_RATE, Tuning},
    tuner::P,
};

/// In bytes a second, for reading and for writing.
pub type Limits = [Option<u64>; 2];

/// The last change, while its effect is being judged.
struct Trial {
    began: f64,
    /// The limits that it replaced.
    earlier: BTreeMap<Id, Limits>,
    kind: TrialKind,
    seen: Sample,
}

enum TrialKind {
    /// With the victim's waiting before it took effect, and whether that was seen for long enough to go by.
    Cut {
        before: Wait,
        is_sure: bool,
    },
    Raise,
}

/// The victim for whose sake cuts are in force.
struct Claim {
    victim: Id,
    /// Each victim's waiting on the full disk, before any cut.
    uncut: BTreeMap<Id, Wait>,
    /// The most operations in a second that the victims have had between them.
    peak: f64,
    /// The most work in a second that the disk did before a cut.
    whole: f64,
}

impl Claim {
    fn of(victim: Id) -> Self {
        Self { victim, uncut: BTreeMap::new(), peak: 0.0, whole: 0.0 }
    }
}

/// A wait that doubles with each failure.
#[derive(Clone, Copy, Default)]
struct Backoff {
    seconds: f64,
    until: f64,
}

impl Backoff {
    fn fail(&mut self, now: f64) {
        self.seconds = (2.0 * self.seconds).clamp(P.first_retry_seconds, P.longest_retry_seconds);
        self.until = now + self.seconds;
    }
}

#[derive(Default)]
pub struct Recall {
    pub limits: BTreeMap<Id, Limits>,
    /// The limits that the last step changed, and why.
    pub news: BTreeMap<Id, Reason>,
    /// Newest first, and never from before the last change.
    samples: VecDeque<Sample>,
    claim: Option<Claim>,
    trial: Option<Trial>,
    next_raise: Backoff,
    /// When each borrower last used half of a limit.
    pressed_at: BTreeMap<Id, f64>,
    /// Those for whom a cut did not help, with the evidence until they are cut again.
    spared: BTreeMap<Id, (Backoff, Option<Reason>)>,
    /// A victim's waiting under the cut that was last undone for its sake.
    undone: Option<(Id, Wait)>,
    /// The cuts that were just lifted for a victim that had gone quiet, which it also does while it is stalled.
    lifted: Option<(Claim, Vec<Id>)>,
}

impl Recall {
    /// Takes up the cuts of an earlier agent.
    pub fn resumed(victim: Id, limits: BTreeMap<Id, Limits>, now: f64) -> Self {
        let claim = Some(Claim::of(victim));
        let next_raise = Backoff { seconds: 0.0, until: now + P.first_retry_seconds };
        Self { limits, claim, next_raise, ..Self::default() }
    }

    pub fn victim(&self) -> Option<Id> {
        self.claim.as_ref().map(|claim| claim.victim)
    }

    pub fn is_at_rest(&self) -> bool {
        self.limits.is_empty() && self.spared.is_empty() && self.lifted.is_none()
    }

    /// Why a borrower is not cut, if a cut was tried in vain.
    pub fn spared_for(&self, id: Id) -> Option<Reason> {
        self.spared.get(&id)?.1
    }

    /// For those that have gone, or need no longer give way.
    pub fn retain(&mut self, may_be_cut: impl Fn(Id) -> bool) {
        self.limits.retain(|id, _| may_be_cut(*id));
        self.trial.iter_mut().for_each(|trial| trial.earlier.retain(|id, _| may_be_cut(*id)));
    }

    pub fn step(&mut self, sample: Sample, now: f64, tuning: &Tuning) {
        self.news.clear();
        self.spared.retain(|_, (backoff, _)| now < backoff.until + backoff.seconds);
        self.judge_silence(&sample, now);
        self.samples.push_front(sample);
        self.samples.truncate((2.0 * G.proof_seconds / DISK_INTERVAL.as_secs_f64()) as usize);
        if self.limits.is_empty() {
            (self.claim, self.trial) = (None, None);
        }
        self.lift_unneeded(now);
        self.follow_trial(now, tuning);
        if self.news.is_empty() {
            self.undo_if_slower(now, tuning);
        }
        if self.trial.is_none() && self.news.is_empty() {
            self.reconsider(now);
            self.cut(now, tuning);
            self.raise(now, tuning);
        }
        if !self.news.is_empty() {
            self.samples.clear();
        }
    }

    /// The sum of the latest samples, if there are enough for so many seconds.
    fn latest(&self, seconds: f64) -> Option<Sample> {
        let (mut sum, mut samples) = (Sample::default(), self.samples.iter());
        while sum.seconds < seconds {
            sum.add(samples.next()?);
        }
        Some(sum)
    }

    /// A victim's waiting on the full disk since the last change.
    fn wait_in_contention(&self, victim: Id) -> Wait {
        let waits = self.samples.iter().filter(|it| it.is_full()).map(|it| it.wait_of(victim));
        waits.filter(|wait| wait.blocked_seconds > 0.0).fold(Wait::default(), Wait::plus)
    }

    /// Undoing a cut is a trial too.
    fn reconsider(&mut self, now: f64) -> Option<()> {
        let (victim, under_cut) = self.undone?;
        let uncut = self.wait_in_contention(victim);
        if uncut.seconds >= G.trial_seconds && uncut.is_slower_than(under_cut, G.slower) {
            self.spared.values_mut().for_each(|(backoff, _)| backoff.until = now);
            self.undone = None;
        }
        Some(())
    }

    fn set_limits(&mut self, limits: BTreeMap<Id, Limits>, reason: impl Fn(Id) -> Reason) -> BTreeMap<Id, Limits> {
        let earlier = std::mem::replace(&mut self.limits, limits);
        let changed = earlier.keys().chain(self.limits.keys()).filter(|id| earlier.get(id) != self.limits.get(id));
        self.news.extend(changed.map(|id| (*id, reason(*id))));
        earlier
    }

    fn cut(&mut self, now: f64, tuning: &Tuning) -> Option<()> {
        let seen = self.latest(G.harm_seconds).filter(Sample::is_full)?;
        let (victim, (waiting, threshold)) = seen.worst_harm(tuning)?;
        let heaviest = seen.borrowers.values().map(|flow| flow.work()).fold(0.0, f64::max);
        // The kernel lets a limited borrower through in bursts, each of which can fill the disk for a moment.
        let is_saturated = self.latest(G.trial_seconds).is_some_and(|it| it.is_saturated());
        let is_culprit = |(id, flow): &(&Id, &Flow)| {
            flow.work() > P.noticeable * heaviest
                && (is_saturated || !self.limits.contains_key(id))
                && self.spared.get(id).is_none_or(|(backoff, _)| now >= backoff.until)
        };
        let culprits = Vec::from_iter(seen.borrowers.iter().filter(is_culprit));
        let whole = (seen.done.work() / seen.seconds).max(self.claim.as_ref().map_or(0.0, |claim| claim.whole));
        let least_work = P.reserve * whole * seen.seconds / culprits.len() as f64;
        let (mut limits, before) = (self.limits.clone(), self.wait_in_contention(victim));
        for (id, flow) in culprits.into_iter().filter(|(_, flow)| G.cut * flow.work() > least_work) {
            let limits = limits.entry(*id).or_default();
            // A limit on the way that it hardly goes would only stall its metadata, and others behind that.
            for (way, limit) in IoLimit::BYTES.into_iter().enumerate() {
                if flow.work_each_way()[way] > P.noticeable * flow.work() {
                    let rate = (flow.of(limit) / seen.busy_seconds).min(limits[way].map_or(f64::MAX, |it| it as f64));
                    limits[way] = Some(rounded(G.cut * rate));
                }
            }
        }
        let rate = |id| IoLimit::BYTES.iter().map(|it| seen.borrowers[&id].of(*it)).sum::<f64>() / seen.busy_seconds;
        let earlier = self.set_limits(limits, |id| Reason::Harm { victim, waiting, threshold, rate: rate(id) });
        if earlier != self.limits {
            self.pressed_at.extend(self.news.keys().map(|id| (*id, now)));
            self.spared.iter_mut().filter(|(id, _)| self.news.contains_key(id)).for_each(|(_, it)| it.1 = None);
            let claim = self.claim.get_or_insert(Claim::of(victim));
            (claim.victim, claim.whole) = (victim, whole);
            let is_sure = before.seconds >= G.trial_seconds;
            let kind = TrialKind::Cut { before: if is_sure { before } else { seen.wait_of(victim) }, is_sure };
            self.undone = None;
            self.trial = Some(Trial { began: now, earlier, kind, seen: Sample::default() });
            self.next_raise.until = now + self.next_raise.seconds.max(P.first_retry_seconds);
        }
        Some(())
    }

    fn raise(&mut self, now: f64, tuning: &Tuning) -> Option<()> {
        let victim = self.victim().filter(|_| now >= self.next_raise.until && self.trial.is_none())?;
        let seen = self.latest(P.rest_seconds)?;
        let is_calm = |id: &Id| Some(seen.harm_to(*id, tuning)).is_some_and(|(waiting, most)| 2.0 * waiting < most);
        seen.victims.keys().all(is_calm).then_some(())?;
        let raised = |(id, limits): (&Id, &Limits)| match self.pressed_at.get(id) {
            Some(at) if now - at < G.trial_seconds => (*id, limits.map(|it| Some(rounded(P.plainly * it? as f64)))),
            _ => (*id, *limits),
        };
        let earlier = self.set_limits(self.limits.iter().map(raised).collect(), |_| Reason::HarmEased { victim });
        if earlier != self.limits {
            self.trial = Some(Trial { began: now, earlier, kind: TrialKind::Raise, seen: Sample::default() });
        }
        Some(())
    }

    fn follow_trial(&mut self, now: f64, tuning: &Tuning) -> Option<()> {
        let (harm, sample) = (self.latest(G.harm_seconds).and_then(|it| it.worst_harm(tuning)), self.samples.front()?);
        let (trial, claim) = self.trial.as_mut().zip(self.claim.as_mut())?;
        let TrialKind::Cut { before, is_sure } = &mut trial.kind else {
            if let Some((victim, _)) = harm {
                let earlier = self.trial.take()?.earlier;
                self.set_limits(earlier, |_| Reason::HarmReturned { victim });
                self.next_raise.fail(now);
            } else if now - trial.began >= P.first_retry_seconds {
                self.trial = None;
            }
            return Some(());
        };
        // A wait is counted when it ends, so the sample in which the queue empties belongs to the time before.
        let was_queued = self.samples.get(1).is_none_or(|it| it.is_saturated() && it.queued > G.cut * it.done.work());
        if was_queued && trial.seen.seconds == 0.0 && now - trial.began < G.draining_seconds {
            *before = before.plus(sample.wait_of(claim.victim));
            if trial.earlier.is_empty() {
                claim.uncut.extend(sample.victims.keys().map(|id| (*id, sample.wait_of(*id))));
                claim.uncut.insert(claim.victim, *before);
            }
            return Some(());
        }
        trial.seen.add(sample);
        let (victim, before, after) = (claim.victim, *before, trial.seen.wait_of(claim.victim));
        // The first moment of harm understates it, so beside that only a clear loss counts.
        let has_failed = if *is_sure { !after.is_eased_from(before) } else { after.is_slower_than(before, G.slower) };
        let earlier = self.trial.take_if(|trial| trial.seen.seconds >= G.trial_seconds)?.earlier;
        if has_failed {
            self.give_up(earlier, (victim, before, after), now);
        }
        Some(())
    }

    /// A cut that has passed its trial can still stall a victim later, or another one.
    fn undo_if_slower(&mut self, now: f64, tuning: &Tuning) -> Option<()> {
        let claim = self.claim.as_ref()?;
        // Waits come in bunches, so the shorter the span, the worse it must be.
        let spans = [(G.trial_seconds, G.stalled), (P.first_retry_seconds, G.slower), (G.proof_seconds, P.plainly)];
        let evidence = spans.into_iter().find_map(|(seconds, factor)| {
            let seen = self.latest(seconds).filter(|it| !it.is_full())?;
            let mut waits = claim.uncut.iter().map(|(victim, before)| (*victim, *before, seen.wait_of(*victim)));
            waits.find(|&(victim, before, after)| {
                let matters = after.share_of_time() > tuning.tolerated_wait.as_secs_f64();
                let is_in_vain = seconds == G.proof_seconds && victim == claim.victim && !after.is_eased_from(before);
                matters && before.blocked_seconds > 0.0 && (is_in_vain || after.is_slower_than(before, factor))
            })
        })?;
        self.trial = None;
        self.give_up(BTreeMap::new(), evidence, now);
        Some(())
    }

    fn give_up(&mut self, limits: BTreeMap<Id, Limits>, (victim, before, after): (Id, Wait, Wait), now: f64) {
        let reason = Reason::NoHelp { victim, before: before.latency(), after: after.latency() };
        self.undone = Some((victim, after));
        self.set_limits(limits, |_| reason);
        self.spare(self.news.keys().copied().collect(), reason, now);
    }

    fn spare(&mut self, borrowers: Vec<Id>, reason: Reason, now: f64) {
        for id in borrowers {
            let (backoff, known) = self.spared.entry(id).or_default();
            backoff.fail(now);
            *known = Some(reason);
        }
    }

    fn lift_unneeded(&mut self, now: f64) -> Option<()> {
        let sample = self.samples.front()?;
        for (id, limits) in &self.limits {
            let done = sample.borrowers.get(id).copied().unwrap_or_default();
            let presses = |(way, most): (IoLimit, &Option<u64>)| {
                most.is_some_and(|most| done.of(way) > P.left * most as f64 * sample.seconds)
            };
            if IoLimit::BYTES.into_iter().zip(limits).any(presses) || !self.pressed_at.contains_key(id) {
                self.pressed_at.insert(*id, now);
            }
        }
        // A limit costs nothing between bursts, and the kernel writes dirty pages back in bursts.
        self.pressed_at.retain(|id, at| now - *at < P.first_retry_seconds && self.limits.contains_key(id));
        let pressing = self.limits.iter().filter(|(id, _)| self.pressed_at.contains_key(id));
        self.set_limits(pressing.map(|(id, limits)| (*id, *limits)).collect(), |_| Reason::BorrowingEnded);

        let seen = self.latest(P.rest_seconds)?;
        let operations = seen.victims.values().map(|wait| wait.operations).sum::<f64>() / seen.seconds;
        let claim = self.claim.as_mut()?;
        claim.peak = claim.peak.max(operations);
        // One that waits sends nothing either.
        let is_waiting = seen.victims.keys().any(|id| seen.wait_of(*id).share_of_time() > P.left)
            || matches!(self.trial, Some(Trial { kind: TrialKind::Cut { .. }, .. }));
        let claim = self.claim.take_if(|claim| operations <= P.noticeable * claim.peak && !is_waiting)?;
        let lifted = self.set_limits(BTreeMap::new(), |_| Reason::VictimLeft { victim: claim.victim });
        (self.lifted, self.trial, self.next_raise) =
            (Some((claim, lifted.into_keys().collect())), None, Backoff::default());
        Some(())
    }

    /// If a long wait ends just after the cuts do, they were its cause.
    fn judge_silence(&mut self, sample: &Sample, now: f64) -> Option<()> {
        let (claim, _) = self.lifted.as_ref()?;
        let (victim, after) = (claim.victim, sample.wait_of(claim.victim).blocked_seconds);
        let is_over = after > P.rest_seconds || self.latest(P.rest_seconds).is_some();
        let (claim, borrowers) = self.lifted.take_if(|_| is_over)?;
        if after > P.rest_seconds {
            let before = claim.uncut.get(&victim).map_or(0.0, |wait| wait.latency());
            self.spare(borrowers, Reason::NoHelp { victim, before, after }, now);
        }
        Some(())
    }
}

/// To whole kibibytes, as a person would write it.
fn rounded(bytes_per_second: f64) -> u64 {
    (bytes_per_second as u64).next_multiple_of(1024).max(LEAST_RATE)
}
