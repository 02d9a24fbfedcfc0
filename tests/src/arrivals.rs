//! Seeded request arrivals, in seconds from the start.

use fastrand::Rng;

pub fn poisson(per_second: f64, seconds: f64, seed: u64) -> Vec<f64> {
    between(&mut Rng::with_seed(seed), per_second, 0.0, seconds)
}

/// Poisson arrivals in one phase after another. Each is a rate a second, and the seconds that it lasts.
pub fn in_phases(phases: &[(f64, f64)], seed: u64) -> Vec<f64> {
    let (mut random, mut arrivals, mut now) = (Rng::with_seed(seed), Vec::new(), 0.0);
    for (per_second, seconds) in phases {
        arrivals.extend(between(&mut random, *per_second, now, now + seconds));
        now += seconds;
    }
    arrivals
}

/// Each arrival comes so many times in all, within 50 ms.
pub fn repeated(arrivals: &[f64], times: usize, seed: u64) -> Vec<f64> {
    let (mut random, mut all) = (Rng::with_seed(seed), arrivals.to_vec());
    for _ in 1..times {
        all.extend(arrivals.iter().map(|at| at + 0.05 * random.f64()));
    }
    all.sort_by(f64::total_cmp);
    all
}

/// A trickle, with a burst of up to two seconds in every six. At 5 ms a request the bursts need
/// 0.6 to 1.2 cores, and the whole about 0.25.
pub fn bursty(seconds: f64, seed: u64) -> Vec<f64> {
    const CYCLE: f64 = 6.0;
    let mut random = Rng::with_seed(seed);
    let mut arrivals = between(&mut random, 8.0, 0.0, seconds);
    for cycle in 0..(seconds / CYCLE).ceil() as u32 {
        let start = f64::from(cycle) * CYCLE + 0.5 + 1.5 * random.f64();
        let (length, rate) = (0.8 + 1.2 * random.f64(), 120.0 + 120.0 * random.f64());
        arrivals.extend(between(&mut random, rate, start, seconds.min(start + length)));
    }
    arrivals.sort_by(f64::total_cmp);
    arrivals
}

fn between(random: &mut Rng, per_second: f64, start: f64, end: f64) -> Vec<f64> {
    let next = |now: &f64| Some(now - (1.0 - random.f64()).ln() / per_second);
    std::iter::successors(Some(start), next).skip(1).take_while(|now| *now < end).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poisson_keeps_its_rate_and_its_seed() {
        let arrivals = poisson(200.0, 100.0, 1);
        assert!((19_500..20_500).contains(&arrivals.len()), "{}", arrivals.len());
        assert_eq!(arrivals, poisson(200.0, 100.0, 1));
        assert_ne!(arrivals, poisson(200.0, 100.0, 2));
    }

    #[test]
    fn each_phase_keeps_its_rate() {
        let arrivals = in_phases(&[(100.0, 20.0), (500.0, 10.0)], 1);
        let first = arrivals.partition_point(|at| *at < 20.0);
        assert!((1_850..2_150).contains(&first) && (4_750..5_250).contains(&(arrivals.len() - first)));
    }

    #[test]
    fn repeats_follow_their_arrival_closely() {
        let arrivals = repeated(&[1.0, 2.0], 3, 1);
        assert_eq!(arrivals.iter().map(|at| (at * 20.0) as u32).collect::<Vec<_>>(), [20, 20, 20, 40, 40, 40]);
    }

    #[test]
    fn bursts_stand_well_above_the_mean() {
        let arrivals = bursty(60.0, 1);
        let mut per_second = [0; 60];
        arrivals.iter().for_each(|at| per_second[*at as usize] += 1);
        assert!(arrivals.is_sorted());
        assert!(*per_second.iter().max().unwrap() > 3 * arrivals.len() / 60);
    }
}
