//! What each workload has used, day by day, for `recommend`. The field names are those of the stored history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CgroupPath, Identity, lasting, layout};

/// Seven whole days, and the one that is under way.
pub const KEPT_DAYS: usize = 8;
pub const MOST_WORKLOADS: usize = 2000;
/// In a second in which a workload wants less, it is idle.
pub const IDLE_CORES: f64 = 0.02;
const STEPS_IN_A_DOUBLING: f64 = 4.0;
/// The last stands for 1,000 cores or more.
const MOST_STEPS: usize = 64;
pub const COMPOSE_LABELS: [&str; 2] = ["com.docker.compose.project", "com.docker.compose.service"];

pub const SWARM_LABEL: &str = "com.docker.swarm.service.name";

/// What stays the same when a service restarts or a container is made anew.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    Cgroup(CgroupPath),
    Container(String),
    /// The values of [`COMPOSE_LABELS`], which all the replicas of a service share.
    Compose([String; 2]),
    /// The value of [`SWARM_LABEL`], which all the tasks of a service share.
    Swarm(String),
}

impl Workload {
    /// `None` for what kubelet runs, and for a container whose name is not known.
    pub fn of(path: &CgroupPath, identity: &Identity) -> Option<Self> {
        match identity.container() {
            _ if layout::is_kubelets(path) => None,
            None => layout::container_digits(path).is_none().then(|| Self::Cgroup(path.clone())),
            Some(container) => Some(match COMPOSE_LABELS.map(|label| container.labels.get(label)) {
                [Some(project), Some(service)] => Self::Compose([project.clone(), service.clone()]),
                _ if let Some(service) = container.labels.get(SWARM_LABEL) => Self::Swarm(service.clone()),
                _ => Self::Container(container.name.clone()),
            }),
        }
    }

    /// Whether a rule for it would still find it after a restart or a deploy.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Cgroup(path) => lasting::is_lasting_path(path),
            Self::Container(name) | Self::Swarm(name) => lasting::is_lasting_name(name),
            Self::Compose(values) => lasting::is_lasting_name(&values.join("-")),
        }
    }
}

/// Where a workload ran, and with which settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub cgroup: CgroupPath,
    pub weight: Option<u64>,
    pub quota_cores: Option<f64>,
    pub memory_request_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
}

/// One reading of one cgroup. The fields without a unit are in seconds.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub placement: Placement,
    /// Since the last reading. What is not `elapsed` of it was idle.
    pub watched: f64,
    pub elapsed: f64,
    pub used: f64,
    /// By its own quota.
    pub throttled: f64,
    /// Behind other cgroups.
    pub delayed: f64,
    pub memory_stall: f64,
    /// Whether it has been taking all that it could get, without ever running out of work.
    pub is_flat_out: bool,
    pub working_set_bytes: Option<u64>,
    pub memory_bytes: u64,
}

/// The fields without a unit are in seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Use {
    pub watched: f64,
    pub used: f64,
    /// The seconds in which it was flat out, and what it used in them.
    pub flat_out: f64,
    pub used_flat_out: f64,
    /// The seconds in which its quota throttled it.
    pub throttled: f64,
    pub delayed: f64,
    pub memory_stall: f64,
    /// For each step of demand, the seconds spent at it. Idle and flat-out seconds are left out.
    demand: Vec<u32>,
    working_set_sum_bytes: f64,
    working_set_readings: f64,
    pub working_set_peak_bytes: u64,
    pub memory_peak_bytes: u64,
}

impl Use {
    fn of(seen: &Observation) -> Self {
        let (cores, mut demand) = ((seen.used + seen.throttled) / seen.elapsed, Vec::new());
        if cores >= IDLE_CORES && !seen.is_flat_out {
            let step = ((cores / IDLE_CORES).log2() * STEPS_IN_A_DOUBLING) as usize;
            demand.resize(step.min(MOST_STEPS - 1), 0);
            demand.push((seen.elapsed.round() as u32).max(1));
        }
        let only_if = |condition: bool, seconds| if condition { seconds } else { 0.0 };
        Self {
            watched: seen.watched,
            used: seen.used,
            flat_out: only_if(seen.is_flat_out, seen.elapsed),
            used_flat_out: only_if(seen.is_flat_out, seen.used),
            throttled: only_if(seen.throttled > 0.0, seen.elapsed),
            delayed: seen.delayed,
            memory_stall: seen.memory_stall,
            demand,
            working_set_sum_bytes: seen.working_set_bytes.unwrap_or(0) as f64,
            working_set_readings: only_if(seen.working_set_bytes.is_some(), 1.0),
            working_set_peak_bytes: seen.working_set_bytes.unwrap_or(0),
            memory_peak_bytes: seen.memory_bytes,
        }
    }

    fn add(&mut self, other: &Self) {
        self.watched += other.watched;
        self.used += other.used;
        self.flat_out += other.flat_out;
        self.used_flat_out += other.used_flat_out;
        self.throttled += other.throttled;
        self.delayed += other.delayed;
        self.memory_stall += other.memory_stall;
        self.demand.resize(self.demand.len().max(other.demand.len()), 0);
        self.demand.iter_mut().zip(&other.demand).for_each(|(sum, seconds)| *sum = sum.saturating_add(*seconds));
        self.working_set_sum_bytes += other.working_set_sum_bytes;
        self.working_set_readings += other.working_set_readings;
        self.working_set_peak_bytes = self.working_set_peak_bytes.max(other.working_set_peak_bytes);
        self.memory_peak_bytes = self.memory_peak_bytes.max(other.memory_peak_bytes);
    }

    /// The seconds in which it was neither idle nor flat out.
    pub fn ordinary(&self) -> f64 {
        self.demand.iter().copied().map(f64::from).sum()
    }

    /// The cores that were enough for this share of those seconds.
    pub fn demand_at(&self, share: f64) -> f64 {
        let (wanted, mut so_far) = (share * self.ordinary(), 0.0);
        let step = self.demand.iter().position(|seconds| {
            so_far += f64::from(*seconds);
            so_far >= wanted
        });
        step.map_or(0.0, |step| IDLE_CORES * ((step + 1) as f64 / STEPS_IN_A_DOUBLING).exp2())
    }

    pub fn mean_working_set_bytes(&self) -> u64 {
        (self.working_set_sum_bytes / self.working_set_readings.max(1.0)) as u64
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub latest: Placement,
    /// The last days on which it was seen, counted from 1970, oldest first.
    pub days: Vec<(u32, Use)>,
}

impl Past {
    /// Whether it has been seen in the days that a running workload's history covers.
    pub fn is_recent(&self, today: u32) -> bool {
        self.days.last().is_some_and(|(day, _)| (day.abs_diff(today) as usize) < KEPT_DAYS)
    }

    fn add_day(&mut self, day: u32, seen: Use) {
        match self.days.iter_mut().rfind(|(known, _)| *known == day) {
            Some((_, sum)) => sum.add(&seen),
            None => {
                self.days.drain(..self.days.len().saturating_sub(KEPT_DAYS - 1));
                self.days.reserve_exact(1);
                self.days.push((day, seen));
            }
        }
    }

    pub fn total(&self) -> Use {
        let mut total = Use::default();
        self.days.iter().for_each(|(_, day)| total.add(day));
        total
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History(pub BTreeMap<Workload, Past>);

impl History {
    /// A workload is remembered from the first second in which it is not idle.
    pub fn add(&mut self, today: u32, workload: Workload, seen: Observation) {
        let second = Use::of(&seen);
        if !self.0.contains_key(&workload) {
            if second.ordinary() + second.flat_out == 0.0 {
                return;
            }
            self.make_room(today);
        }
        let past = self.0.entry(workload).or_default();
        past.latest = seen.placement;
        past.add_day(today, second);
    }

    /// Adds what was seen after all of this.
    pub fn append(&mut self, later: Self) {
        for (workload, Past { latest, days }) in later.0 {
            if !self.0.contains_key(&workload) {
                self.make_room(days.last().map_or(0, |(day, _)| *day));
            }
            let past = self.0.entry(workload).or_default();
            past.latest = latest;
            days.into_iter().for_each(|(day, seen)| past.add_day(day, seen));
        }
    }

    /// Those go that have used least in the last week, so that a flood of short-lived ones displaces only itself.
    fn make_room(&mut self, today: u32) {
        if self.0.len() < MOST_WORKLOADS {
            return;
        }
        let recent_use = |past: &Past| {
            let recent = past.days.iter().filter(|(day, _)| (day.abs_diff(today) as usize) < KEPT_DAYS);
            recent.map(|(_, it)| it.used).sum::<f64>()
        };
        let mut ranked: Vec<_> = self.0.iter().map(|(workload, past)| (recent_use(past), workload.clone())).collect();
        ranked.sort_by(|(first, _), (second, _)| second.total_cmp(first));
        ranked[MOST_WORKLOADS * 9 / 10..].iter().for_each(|(_, workload)| _ = self.0.remove(workload));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(used: f64) -> Observation {
        Observation { watched: 1.0, elapsed: 1.0, used, ..Observation::default() }
    }

    #[test]
    fn a_week_is_kept_through_a_flood_of_short_lived_workloads_in_bounded_space() {
        let (mut history, db) = (History::default(), Workload::Container("db".into()));
        for day in 0..30 {
            (0..10).for_each(|_| history.add(day, db.clone(), second(0.5)));
            (0..500).for_each(|job| history.add(day, Workload::Container(format!("{day}-{job}")), second(1.0)));
            assert!(history.0.len() <= MOST_WORKLOADS);
        }
        let days: Vec<_> = history.0[&db].days.iter().map(|(day, _)| *day).collect();
        assert_eq!((days, history.0[&db].total().used), (Vec::from_iter(22..30), 40.0));
    }

    #[test]
    fn demand_is_known_to_within_a_fifth_and_leaves_idle_and_flat_out_seconds_out() {
        let mut total = Use::default();
        let seconds = [(900, second(0.0)), (90, second(0.5)), (10, second(3.0))];
        let runaway = (500, Observation { is_flat_out: true, ..second(8.0) });
        seconds.into_iter().chain([runaway]).for_each(|(count, it)| (0..count).for_each(|_| total.add(&Use::of(&it))));
        assert!((0.5..0.6).contains(&total.demand_at(0.9)) && (3.0..3.6).contains(&total.demand_at(0.99)));
        assert_eq!((total.ordinary(), total.flat_out), (100.0, 500.0));
    }
}
