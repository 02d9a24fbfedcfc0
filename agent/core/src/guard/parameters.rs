//! Every figure that the guard's decisions depend on, apart from the tuner's and the config's.

pub struct Parameters {
    /// A disk is full if it has work for this share of the time. Nothing is recalled on one that is not.
    pub full: f64,
    /// From this share on it has no rest, so its queue does not drain. Only then is a borrower cut a second time.
    pub saturated: f64,
    /// The share of its measured rate that a cut leaves a borrower.
    pub cut: f64,
    /// Seconds over which harm on a disk is judged, and over which the effect of a cut is.
    pub harm_seconds: f64,
    pub trial_seconds: f64,
    /// The multiples of its uncut latency from which a victim is surely slower: in the worst moment of a long cut, and
    /// otherwise.
    pub stalled: f64,
    pub slower: f64,
    /// A cut that shows no gain in so many seconds is undone.
    pub proof_seconds: f64,
    /// The most seconds that a trial waits for the disk to work through what was queued before the cut.
    pub draining_seconds: f64,
    /// The share of the host's memory that working sets may have protected between them.
    pub protected_share: f64,
    /// A working set is protected up to this multiple of its size, so that it can grow between readings.
    pub headroom: f64,
    /// Seconds between the steps by which protection shrinks, and the first and largest step as shares of the cache.
    pub shrink_seconds: f64,
    pub first_shrink: f64,
    pub largest_shrink: f64,
    /// A leak is slowed once it is this many seconds from protected memory.
    pub leak_warning_seconds: f64,
    /// The share of the host's memory by which a neighbour that is held back may still grow in each second.
    pub pace: f64,
    /// As shares of the host's memory: the cache that such a neighbour always keeps, and a change worth a write.
    pub least_cache: f64,
    pub least_move: f64,
    /// At this multiple of its `memory.high`, the kernel lets a thread take less than 0.5 MiB a second.
    pub crawl: f64,
}

pub const G: Parameters = Parameters {
    full: 0.8,
    saturated: 0.95,
    cut: 0.55,
    harm_seconds: 0.45,
    trial_seconds: 2.0,
    stalled: 3.0,
    slower: 1.5,
    proof_seconds: 60.0,
    draining_seconds: 10.0,
    protected_share: 0.5,
    headroom: 1.1,
    shrink_seconds: 60.0,
    first_shrink: 0.02,
    largest_shrink: 0.5,
    leak_warning_seconds: 15.0,
    pace: 0.02 / 60.0,
    least_cache: 0.02,
    least_move: 0.005,
    crawl: 1.1,
};
