//! Who has made one cgroup wait: a running total for each of the few that were worst lately, and one for the rest.
//!
//! No total ever falls. A culprit that loses its place is dropped, and starts from nothing if it comes back.

use crate::model::CgroupPath;

/// How many are named under full metrics.
pub const PLACES: usize = 4;
/// The time constant of "lately".
const MEMORY_SECONDS: f64 = 60.0;
/// A newcomer must be this much worse than the mildest, so that two alike do not take turns.
const MARGIN: f64 = 2.0;
/// In each second. Less is not worth a series.
const LEAST_WAIT: f64 = 0.002;

pub struct CulpritTotal {
    pub cgroup: CgroupPath,
    pub seconds: f64,
    /// Seconds in each second, lately.
    rate: f64,
}

#[derive(Default)]
pub struct Culprits {
    pub named: Vec<CulpritTotal>,
    pub other_seconds: f64,
}

impl Culprits {
    /// Adds the waits of `elapsed` seconds, which ended `gap` seconds after the last. A culprit that is gone has no path.
    pub fn add(&mut self, mut waits: Vec<(Option<CgroupPath>, f64)>, elapsed: f64, gap: f64, places: usize) {
        let kept = (-gap / MEMORY_SECONDS).exp();
        self.named.truncate(places);
        self.named.iter_mut().for_each(|culprit| culprit.rate *= kept);
        waits.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        for (path, seconds) in waits {
            let rate = seconds / elapsed;
            if let Some(known) = self.named.iter_mut().find(|it| Some(&it.cgroup) == path.as_ref()) {
                known.seconds += seconds;
                known.rate = (known.rate + rate * (1.0 - kept)).max(rate / MARGIN);
                continue;
            }
            let newcomer = path.filter(|_| rate >= LEAST_WAIT).map(|cgroup| CulpritTotal { cgroup, seconds, rate });
            let has_room = self.named.len() < places;
            let mildest = self.named.iter_mut().min_by(|first, second| first.rate.total_cmp(&second.rate));
            match (newcomer, mildest) {
                (Some(newcomer), _) if has_room => self.named.push(newcomer),
                (Some(newcomer), Some(mildest)) if rate > MARGIN * mildest.rate => *mildest = newcomer,
                _ => self.other_seconds += seconds,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worse_culprit_takes_a_place_at_once_and_like_ones_never_swap() {
        let mut culprits = Culprits::default();
        let mut run = |seconds, waits: &[(&str, f64)]| {
            for _ in 0..seconds {
                let waits = waits.iter().map(|(name, wait)| (Some(CgroupPath::new(name)), *wait));
                culprits.add(waits.collect(), 1.0, 1.0, 2);
            }
            let named = culprits.named.iter().map(|it| format!("{} {}, ", it.cgroup, it.seconds));
            format!("{}other {}", named.collect::<String>(), culprits.other_seconds)
        };
        assert_eq!(run(100, &[("a", 0.25), ("b", 0.125), ("c", 0.125)]), "/a 25, /b 12.5, other 12.5");
        assert_eq!(run(2, &[("hog", 1.0), ("a", 0.25), ("b", 0.125)]), "/a 25.5, /hog 2, other 12.75");
        assert_eq!(run(600, &[("a", 0.25), ("c", 0.125)]).split(' ').nth(2), Some("/c"), "last night's hog fades");
    }
}
