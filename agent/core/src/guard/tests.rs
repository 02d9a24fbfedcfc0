use std::collections::BTreeMap;

use super::{
    G, Reason,
    brake::Brake,
    fence::{Fence, Filler},
    recall::Recall,
    sample::{Sample, Wait},
    working_set::{Reading, WorkingSet},
};
use crate::{
    meter::Flow,
    model::{Id, Tuning},
};

const VICTIM: Id = 1;
const HOG: Id = 2;
/// The disk's bytes a second, and the host's bytes.
const WHOLE: f64 = 1e9;
const STEP: f64 = 0.25;

/// A writer that takes all that it may, beside one victim.
#[derive(Default)]
struct Disk {
    recall: Recall,
    now: f64,
    /// The time, the hog's share and the label of each change.
    changes: Vec<(f64, f64, &'static str)>,
}

/// In each second: the victim's wait, its operations, and its share of the disk's time.
type Victim = [f64; 3];

impl Disk {
    fn share(&self) -> f64 {
        self.recall.limits.get(&HOG).and_then(|limits| limits[1]).map_or(1.0, |limit| limit as f64 / WHOLE)
    }

    fn run(&mut self, seconds: f64, victim: impl Fn(f64) -> Victim) -> &mut Self {
        self.run_with(seconds, 1.0, victim)
    }

    /// `victim` is given the hog's share of the disk, which is at most `appetite`.
    fn run_with(&mut self, seconds: f64, appetite: f64, victim: impl Fn(f64) -> Victim) -> &mut Self {
        for _ in 0..(seconds / STEP) as u32 {
            let share = self.share().min(appetite);
            let [blocked, operations, busy] = victim(share).map(|it| it * STEP);
            let hog = Flow([0.0, share * WHOLE * STEP, 0.0, 0.0]);
            let sample = Sample {
                seconds: STEP,
                busy_seconds: (share * STEP + busy).min(STEP),
                done: hog.plus(Flow([0.0, 0.0, 0.0, operations])),
                victims: BTreeMap::from([(VICTIM, Wait { blocked_seconds: blocked, operations, ..Wait::default() })]),
                borrowers: BTreeMap::from([(HOG, hog)]),
                queued: 0.0,
            };
            self.now += STEP;
            self.recall.step(sample, self.now, &Tuning::default());
            if let Some(reason) = self.recall.news.get(&HOG) {
                self.changes.push((self.now, (100.0 * self.share()).round() / 100.0, reason.label()));
            }
        }
        self
    }

    fn labels(&self) -> Vec<&str> {
        self.changes.iter().map(|(.., label)| *label).collect()
    }
}

fn committing(hog: f64) -> Victim {
    if hog > 0.9 { [1.0, 10.0, 0.1] } else { [0.3, 60.0, 0.3] }
}

fn idle(_hog: f64) -> Victim {
    [0.0; 3]
}

#[test]
fn a_hog_is_cut_once_while_the_victim_works_and_not_before_or_after() {
    let mut disk = Disk::default();
    disk.run(10.0, idle).run(120.0, committing).run(10.0, idle);
    let [(cut_at, 0.55, "harm"), (lifted_at, 1.0, "harm_ended")] = disk.changes[..] else {
        panic!("{:?}", disk.changes)
    };
    assert!(cut_at <= 10.5 && (130.0..=133.0).contains(&lifted_at), "{:?}", disk.changes);
}

#[test]
fn a_victim_that_is_stuck_on_a_full_disk_has_not_left() {
    let mut disk = Disk::default();
    disk.run(5.0, committing);
    assert_eq!(disk.run(5.0, |_| [1.0, 0.0, 0.3]).labels(), ["harm"]);
}

#[test]
fn nobody_is_cut_on_a_disk_with_time_to_spare() {
    assert_eq!(Disk::default().run_with(60.0, 0.5, |_| [1.0, 10.0, 0.1]).changes, []);
}

#[test]
fn writeback_that_nobody_waits_for_does_not_hide_that_a_cut_helps() {
    let victim = |hog| if hog > 0.9 { [0.9, 400.0, 0.1] } else { [0.3, 60.0, 0.1] };
    assert_eq!(Disk::default().run(60.0, victim).labels(), ["harm"]);
}

#[test]
fn a_victim_that_wants_the_whole_disk_gets_it_until_it_waits_mainly_for_itself() {
    let share_beside = |operations: f64| Disk::default().run(60.0, |hog| [1.0, operations / hog, 1.0]).share();
    let [heavy, light] = [3000.0, 10.0].map(share_beside);
    assert!((0.15..0.3).contains(&heavy) && (0.05..0.1).contains(&light), "{heavy} {light}");
}

#[test]
fn a_cut_that_stalls_the_victim_is_undone_and_tried_ever_more_seldom() {
    let mut disk = Disk::default();
    disk.run(130.0, |hog| [1.0, 20.0 * hog, 0.0]);
    assert_eq!(disk.labels(), ["harm", "no_help"].repeat(4));
    let pauses = Vec::from_iter(disk.changes[1..7].chunks(2).map(|pair| pair[1].0 - pair[0].0));
    assert_eq!(pauses, [15.0, 30.0, 60.0]);
    assert!(matches!(disk.recall.spared_for(HOG), Some(Reason::NoHelp { victim: VICTIM, .. })));
}

#[test]
fn so_is_one_that_does_that_only_later_and_the_sooner_the_worse_it_is() {
    let labels_after = |seconds, operations| {
        let mut disk = Disk::default();
        let victim = |hog: f64| if hog > 0.9 { [1.0, 30.0, 0.0] } else { [1.0, operations, 0.0] };
        disk.run(20.0, committing).run(seconds, victim).labels().join(" ")
    };
    assert_eq!([labels_after(2.0, 0.0), labels_after(15.0, 15.0)], ["harm no_help"; 2]);
    assert_eq!(labels_after(3.0, 15.0), "harm", "a bad moment is no proof");
}

#[test]
fn a_cut_that_changes_nothing_is_undone_after_a_minute_and_then_at_once() {
    let mut disk = Disk::default();
    disk.run(90.0, |_| [0.5, 20.0, 0.0]);
    assert_eq!(disk.labels(), ["harm", "no_help"].repeat(2));
    assert_eq!([0, 2].map(|cut| (disk.changes[cut + 1].0 - disk.changes[cut].0).round()), [60.0, 2.0]);
}

#[test]
fn a_cut_that_was_undone_on_a_mild_first_impression_soon_comes_back_for_good() {
    let mut disk = Disk::default();
    disk.run(0.75, |_| [0.2, 60.0, 0.0]).run(120.0, |hog| if hog > 0.9 { [1.0, 5.0, 0.0] } else { [0.5, 60.0, 0.0] });
    assert_eq!(disk.labels(), ["harm", "no_help", "harm"]);
    assert!(disk.changes[2].0 < 5.0, "{:?}", disk.changes);
}

#[test]
fn the_limit_rises_as_far_as_harms_nobody() {
    let mut disk = Disk::default();
    disk.run(60.0, |hog| if hog > 0.8 { [1.0, 10.0, 0.1] } else { [0.01, 60.0, 0.0] });
    let shares = Vec::from_iter(disk.changes.iter().map(|(_, share, _)| *share));
    assert_eq!(shares[..4], [0.55, 0.69, 0.86, 0.69]);
}

#[test]
fn a_limit_that_is_not_used_goes() {
    let mut disk = Disk::default();
    disk.run(10.0, committing).run_with(20.0, 0.1, committing);
    assert_eq!(disk.labels(), ["harm", "borrowing_ended"]);
}

fn reading(usage: f64, refaulted: f64, is_idle: bool) -> Reading {
    Reading { usage, cache: usage - 100.0, refaulted, reclaimed: 0.0, is_idle }
}

#[test]
fn an_idle_cache_loses_its_protection_and_has_it_again_when_it_is_used() {
    let mut set = WorkingSet::whole(reading(1000.0, 0.0, true), 0.0);
    (1..=600).for_each(|second| set.observe(reading(1000.0, 0.0, true), second.into()));
    assert!((100.0..150.0).contains(&set.bytes), "{}", set.bytes);
    set.observe(reading(1000.0, 0.0, false), 601.0);
    assert_eq!(set.bytes, G.headroom * 1000.0);
}

#[test]
fn a_busy_cache_gives_up_no_more_than_the_first_step() {
    let (mut set, mut refaulted) = (WorkingSet::whole(reading(1000.0, 0.0, false), 0.0), 0.0);
    for second in 1..=3600 {
        // The kernel takes whatever is not protected, and it is read back at once.
        refaulted += (1000.0 - set.bytes).max(0.0);
        set.observe(reading(1000.0, refaulted, false), second.into());
        assert!(set.bytes >= 980.0, "{} after {second} s", set.bytes);
    }
}

#[test]
fn a_brake_rises_steadily_and_goes_when_the_leak_ends() {
    let mut brake = Brake::new(0.3 * WHOLE, 0.1 * WHOLE, 1e7, 0.0);
    let first = brake.high;
    let mut observe = |second: u32, size| brake.observe(size, 0.0, WHOLE, second.into());
    assert!((1..=60).all(|second| observe(second, 0.39 * WHOLE + 3e5 * f64::from(second))));
    assert_eq!((61..100).find(|second| !observe(*second, 0.408 * WHOLE)), Some(75));
    assert!((0.02..0.025).contains(&((brake.high - first) / WHOLE)), "{}", brake.high - first);
}

fn filler(cache: f64, size: f64, taken: f64) -> Filler {
    Filler { cache: cache * WHOLE, size: size * WHOLE, taken: taken * WHOLE, intake: 1e7 }
}

#[test]
fn a_fence_leaves_all_spare_cache_until_protected_memory_is_lost_and_never_limits_the_rest() {
    let mut fence = Fence::new(filler(0.3, 0.1, 0.4), 0.5 * WHOLE, 0.0);
    let high_after = |fence: &mut Fence, size, spare: f64, now: f64| {
        assert!(fence.observe(filler(0.3, size, now + 1.0), spare * WHOLE, WHOLE, now));
        (100.0 * fence.high / WHOLE).round()
    };
    assert_eq!(high_after(&mut fence, 0.1, 0.5, 0.0), 60.0);
    fence.close_in(filler(0.3, 0.1, 0.4), WHOLE);
    assert_eq!(high_after(&mut fence, 0.1, 0.5, 1.0), 35.0);
    assert_eq!(high_after(&mut fence, 0.2, 0.4, 60.0), 47.0);
    assert_eq!(high_after(&mut fence, 0.6, 0.0, 61.0), 62.0);
    assert!(!fence.observe(filler(0.02, 0.6, 62.0), 0.0, WHOLE, 76.0), "it has taken no more");
}
