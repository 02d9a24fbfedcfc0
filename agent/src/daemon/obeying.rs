//! Carries out what comes through the control socket.

use cgflex_core::{model::Problem, port::Event, report::orders::Order};
use log::info;

use super::{
    Daemon,
    control::{Reply, Request},
};

impl Daemon {
    pub(super) fn answer(&mut self, request: Request) -> Reply {
        match request {
            Request::Order(order) => self.obey(&order).unwrap_or_else(Reply::Refused),
            Request::InForce => Reply::InForce {
                policy: self.engine.inventory.policy().clone(),
                own_cgroup: self.engine.setup.own_cgroup.clone(),
                has_journal: self.settings.has_journal(),
            },
        }
    }

    /// An order is saved before it takes effect, so that none is lost with the agent. A full disk must not stop it.
    fn obey(&mut self, order: &Order) -> Result<Reply, Problem> {
        self.work();
        self.publish();
        let status = self.publisher.bulletin.status().unwrap_or_default();
        let before = self.engine.inventory.overrides().clone();
        let (after, mut lines) = order.apply(&status, before.clone(), self.engine.since_boot())?;
        if after != before {
            self.settings.take_journal(&mut self.wiring.host)?;
            lines.iter().for_each(|line| info!("by an operator's order, {line}"));
            let unsaved = self.settings.save_overrides(&after).err();
            lines.extend(unsaved.map(|problem| format!("warning: a restart of the agent would undo this: {problem}")));
            self.send(Event::Overridden(after.clone()));
            self.work();
            self.publish();
        }
        let problems = self.engine.problems().filter(|(path, _)| !after.agree_on(&before, path));
        Ok(Reply::Obeyed { lines, problems: problems.map(|(path, problem)| format!("{path}: {problem}")).collect() })
    }
}
