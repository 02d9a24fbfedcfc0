//! Scores the verdicts against the truth, and lays out the results.

use cgflex_tests::bench::faults::{CALM_SECONDS, FAULT_SECONDS, Outcome, VICTIM, Verdict};

use super::{CPUS, KERNEL, list::Fault};
use crate::bench::table::markdown;

const LEAST_PERCENT_RIGHT: usize = 90;

pub struct Trial<'a> {
    pub fault: &'a Fault,
    pub outcome: Outcome,
}

impl Trial<'_> {
    pub fn is_right(&self) -> bool {
        self.outcome.verdict.as_ref() == Some(&self.fault.truth)
    }

    fn blames_a_neighbour(&self) -> bool {
        self.outcome.verdict.as_ref().is_some_and(|verdict| verdict.cause == "neighbour")
    }
}

pub fn page(trials: &[Trial], agent_version: &str) -> String {
    let faults = trials.iter().map(|it| row([it.fault.name, it.fault.description])).collect();
    format!(
        "# Verdicts on injected faults\n\n\
         Written by `cargo xtask bench faults --publish`, with {agent_version} on Linux {KERNEL}, in guests of {CPUS} \
         CPUs whose clock counts instructions.\n\n\
         The agent only observes. A service runs in `{VICTIM}` beside active, innocent neighbours for {CALM_SECONDS} s, \
         and then the fault is injected. Its verdict is read once, {FAULT_SECONDS} s later, and is right only if the \
         resource, the cause and the culprit all are. The faults and their truths are model-written, and the verdict \
         was developed with them at hand, so the share is no estimate for faults in production.\n\n\
         {}\n## Verdicts\n\n\
         The stalls are the kernel's own pressure figures for the victim, in percent of the fault's time.\n\n\
         {}\n## Faults\n\n{}",
        targets(trials),
        verdicts(trials),
        markdown(row(["Fault", "What happens"]), faults),
    )
}

pub fn targets(trials: &[Trial]) -> String {
    let (right, all) = (trials.iter().filter(|it| it.is_right()).count(), trials.len());
    let own = Vec::from_iter(trials.iter().filter(|it| it.fault.is_self_inflicted()));
    let blamed = own.iter().filter(|it| it.blames_a_neighbour()).count();
    let rows = vec![
        row([
            "Right resource and culprit",
            &format!("{right} of {all} ({}%)", 100 * right / all),
            &format!("at least {LEAST_PERCENT_RIGHT}%"),
            yes_or_no(100 * right >= LEAST_PERCENT_RIGHT * all),
        ]),
        row([
            "Neighbours blamed for self-inflicted faults",
            &format!("{blamed} of {}", own.len()),
            "0",
            yes_or_no(blamed == 0),
        ]),
    ];
    markdown(row(["Measure", "Result", "Target", "Met"]), rows)
}

pub fn verdicts(trials: &[Trial]) -> String {
    let rows = trials.iter().map(|trial @ Trial { fault, outcome }| {
        let verdict = outcome.verdict.as_ref().map_or("none".to_owned(), words);
        let stalls = outcome.stalls.map(|stalls| stalls.map(|share| format!("{:.0}", 100.0 * share)).join(", "));
        row([fault.name, &words(&fault.truth), &verdict, yes_or_no(trial.is_right()), &stalls.unwrap_or_default()])
    });
    markdown(row(["Fault", "Truth", "Verdict", "Right", "Stalls: CPU, memory, I/O"]), rows.collect())
}

fn words(verdict: &Verdict) -> String {
    format!("{}, {}", verdict.resource, verdict.culprit.as_ref().unwrap_or(&verdict.cause))
}

fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "yes" } else { "**no**" }
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).into()
}
