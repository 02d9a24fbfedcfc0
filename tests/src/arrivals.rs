//! Seeded request arrivals, in seconds from the start.

use fastrand::Rng;

pub fn poisson(per_second: f64, seconds: f64, seed: u64) -> Vec<f64> {
    between(&mut Rng::with_seed(seed), per_second, 0.0, seconds)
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

/// Poisson arrivals that start and stop, each time after 200 to 500 ms.
pub fn flickering(per_second: f64, seconds: f64, seed: u64) -> Vec<f64> {
    let mut random = Rng::with_seed(seed);
    let (mut arrivals, mut now) = (Vec::new(), 0.0);
    while now < seconds {
        let [on, off] = [(); 2].map(|()| 0.2 + 0.3 * random.f64());
        arrivals.extend(between(&mut random, per_second, now, seconds.min(now + on)));
        now += on + off;
    }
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
    fn bursts_stand_well_above_the_mean() {
        let arrivals = bursty(60.0, 1);
        let mut per_second = [0; 60];
        arrivals.iter().for_each(|at| per_second[*at as usize] += 1);
        assert!(arrivals.is_sorted());
        assert!(*per_second.iter().max().unwrap() > 3 * arrivals.len() / 60);
    }
}
