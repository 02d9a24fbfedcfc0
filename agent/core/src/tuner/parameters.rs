//! Every figure that the tuner's decisions depend on, apart from those that the config sets.

pub struct Parameters {
    /// The time constant of all running averages, in seconds.
    pub memory_seconds: f64,
    /// A cgroup that uses fewer cores does not compete.
    pub busy_cores: f64,
    /// Use is noisy, so a cgroup is within its request up to this multiple of it.
    pub margin: f64,
    /// One amount is plainly larger than another from this multiple on.
    pub plainly: f64,
    /// A part that is smaller than this share of the whole is ignored.
    pub noticeable: f64,

    /// Threads are at ease if they have earned this share of their CPU time by sleeping.
    pub rested_share: f64,
    /// Under this share, a cgroup with no habit gets no benefit of the doubt.
    pub least_ease: f64,
    /// For how many seconds a cgroup with no habit may be flat out before it is hungry.
    pub doubt_seconds: f64,
    /// For how many more the best habit covers it.
    pub habit_seconds: f64,
    /// How many CPU seconds flat out one CPU second at ease pays for.
    pub habit_gain: f64,
    /// A cgroup depends on another that ends this share of its sleeps.
    pub dependence: f64,

    /// A weight that is divided by this leaves a sibling nearly all the CPU that it wants.
    pub depth: f64,
    /// The share of the host that protected work leaves to those with no request.
    pub reserve: f64,
    /// Seconds of its request that a cgroup may lose over 2 s before something is done, and before all is. The
    /// promise allows 0.2.
    pub first_shortfall: f64,
    pub last_shortfall: f64,
    /// A cgroup is never trusted to catch up faster than at this multiple of its request.
    pub fastest_pace: f64,

    /// Seconds between samples while a decision is near.
    pub step_seconds: f64,
    /// A victim has left once it uses less than this share of what it did.
    pub left: f64,
    /// Seconds of rest after which a hungry cgroup gets its weight back.
    pub rest_seconds: f64,
    /// Seconds until a quota that caused harm is tried again. Each failure doubles the first, up to the second.
    pub first_retry_seconds: f64,
    pub longest_retry_seconds: f64,
}

pub const P: Parameters = Parameters {
    memory_seconds: 0.5,
    busy_cores: 0.02,
    margin: 1.15,
    plainly: 1.25,
    noticeable: 0.1,
    rested_share: 0.5,
    least_ease: 0.01,
    doubt_seconds: 1.0,
    habit_seconds: 4.0,
    habit_gain: 20.0,
    dependence: 0.05,
    depth: 12.0,
    reserve: 0.05,
    first_shortfall: 0.06,
    last_shortfall: 0.14,
    fastest_pace: 2.0,
    step_seconds: 0.1,
    left: 0.5,
    rest_seconds: 3.0,
    first_retry_seconds: 15.0,
    longest_retry_seconds: 240.0,
};
