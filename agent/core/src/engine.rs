//! Wires the six parts together. `run`, `exec`, `restore`, `diff` and `replay` all drive it.
//!
//! Each part owns its state, may read those before it, and knows nothing of those after it. What a later part learns
//! for an earlier one is carried there by the engine.

mod chores;
mod news;
mod pass;
pub mod preview;
#[cfg(test)]
mod simulation;
mod view;

use std::sync::Arc;

use crate::{
    guard::Guard,
    inventory::Inventory,
    meter::Meter,
    model::Time,
    port::{Context, Event, Host, Session, Setup},
    reconcile::Reconciler,
    spec::Policy,
    tuner::Tuner,
    units::Units,
};

pub struct Engine {
    pub inventory: Inventory,
    pub meter: Meter,
    pub tuner: Tuner,
    pub guard: Guard,
    pub reconciler: Reconciler,
    pub units: Units,
    pub setup: Arc<Setup>,
    session: Session,
    /// When the last event had been handled.
    now: Time,
    /// Since when there have been cgroups that are yet to be tried under the config in force.
    first_pass: Option<Time>,
}

impl Engine {
    /// It takes up the cgroups at once, and begins to write their knobs at the first [`Event::Timer`].
    pub fn start(setup: Setup, policy: Arc<Policy>, host: &mut dyn Host) -> Self {
        let (inventory, setup) = (Inventory::new(&setup, policy.clone()), Arc::new(setup));
        let tuner = Tuner::succeeding(setup.handover.clone());
        let guard = Guard::succeeding(&setup.handover.guarded);
        let (meter, reconciler, units, session, now, first_pass) = Default::default();
        let mut engine = Self { inventory, meter, tuner, guard, reconciler, units, setup, session, now, first_pass };
        engine.handle(Event::Reload(policy), host);
        engine
    }

    pub fn handle(&mut self, event: Event, host: &mut dyn Host) {
        let (mut session, setup) = (std::mem::take(&mut self.session), self.setup.clone());
        session.connect(&setup, host, |cx| {
            self.take_in(event, cx);
            self.spread_changes(cx);
            self.review_stopped_units(cx);
        });
        (self.session, self.now) = (session, host.now());
    }

    /// When [`Event::Timer`] is next needed, if no other event comes first.
    pub fn next_timer(&self) -> Time {
        let Self { inventory, meter, reconciler, setup, .. } = self;
        let due = [inventory.next_due(setup), meter.sampling.due(), meter.readings.due(), reconciler.schedule.next()];
        due.into_iter().flatten().fold(meter.next_tick(), Time::min)
    }

    fn take_in(&mut self, event: Event, cx: &mut Context) {
        match event {
            Event::Timer => self.do_what_is_due(cx),
            Event::Reload(policy) => self.put_in_force(policy, cx),
            Event::Overridden(overrides) => self.inventory.set_overrides(overrides, cx),
            Event::NoticesWaiting => self.inventory.note_notices_waiting(),
            Event::Identified(id, identity) => self.inventory.note_identity(id, identity, cx),
            Event::SourceChanged(source, problem) => self.inventory.note_source(source, problem, cx),
            Event::BecameReady(id) => self.inventory.end_start(id, cx),
            Event::Alarm => self.meter.sampling.sample_within(self.tuner.alarm_gap()),
            Event::UnitRead(path, files) => self.note_unit_files(path, files),
            Event::Finished(job, outcome) => self.finish_job(&job, outcome, cx),
            Event::JournalLost => self.save_journal(cx),
            Event::Stop => self.close_loans(cx),
        }
    }
}
