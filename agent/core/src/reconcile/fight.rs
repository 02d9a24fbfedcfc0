//! Notices a writer that keeps changing a knob, and backs off from it.
//!
//! Matching it write for write would win nothing, and each write to `cpu.max` hands out CPU time.

use std::{collections::VecDeque, time::Duration};

use crate::model::Time;

const DRIFTS: usize = 5;
/// So many drifts within this time make a fight, and this long without one ends it.
const SPAN: Duration = Duration::from_secs(30);
const FIRST_TRUCE: Duration = Duration::from_secs(5);
const LONGEST_TRUCE: Duration = Duration::from_secs(60);

/// Over one knob.
#[derive(Default)]
pub struct Fight {
    drifts: VecDeque<Time>,
    /// The last truce's length and end.
    truce: Option<(Duration, Time)>,
}

impl Fight {
    pub fn note_drift(&mut self, now: Time) {
        self.drifts.retain(|at| now - *at < SPAN);
        self.drifts.push_back(now);
        let length = match self.truce {
            Some((length, _)) if self.ends().is_some_and(|end| now < end) => (2 * length).min(LONGEST_TRUCE),
            _ if self.drifts.len() >= DRIFTS => FIRST_TRUCE,
            _ => return,
        };
        self.truce = Some((length, now + length));
    }

    /// Until when the knob is left alone.
    pub fn truce_until(&self, now: Time) -> Option<Time> {
        self.truce.map(|(_, end)| end).filter(|end| now < *end)
    }

    /// When the fight is over, if the other writer keeps still.
    pub fn ends(&self) -> Option<Time> {
        self.truce.map(|(_, end)| end + SPAN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a writer that strikes every `gap` seconds is answered.
    fn repairs(gap: u64, seconds: u64) -> Vec<u64> {
        let (start, mut fight, mut repairs, mut in_force) = (Time::ZERO, Fight::default(), Vec::new(), true);
        for second in 0..seconds {
            let now = start + Duration::from_secs(second);
            if second % gap == 0 && std::mem::take(&mut in_force) {
                fight.note_drift(now);
            }
            if !in_force && fight.truce_until(now).is_none() {
                repairs.push(second);
                in_force = true;
            }
        }
        repairs
    }

    #[test]
    fn a_persistent_writer_is_answered_ever_more_rarely() {
        assert_eq!(repairs(1, 220), [0, 1, 2, 3, 9, 20, 41, 82, 143, 204]);
    }

    #[test]
    fn an_occasional_writer_is_answered_at_once() {
        assert_eq!(repairs(10, 100), [0, 10, 20, 30, 40, 50, 60, 70, 80, 90]);
    }
}
