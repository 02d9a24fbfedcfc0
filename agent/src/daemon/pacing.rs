//! Keeps the HTTP thread within its share of a CPU, however often it is asked.

use std::time::{Duration, Instant};

use cgflex_core::model::Allowance;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::host::machine;

const CORES: f64 = 0.08;
const BURST: Duration = Duration::from_secs(1);
/// Long enough for the cost of the request that was just let in to show.
const LEAST_WAIT: Duration = Duration::from_millis(20);

/// To be used on the HTTP thread alone, whose CPU clock it reads.
#[derive(smart_default::SmartDefault)]
pub struct Pacer {
    #[default(Instant::now())]
    began: Instant,
    /// With the CPU time that has been charged to it.
    #[default(Mutex::new((Allowance::new(CORES, BURST), Duration::ZERO)))]
    account: Mutex<(Allowance, Duration)>,
    /// It is fair, so a scraper in a loop cannot keep another out. It holds whether the last one had to wait.
    line: tokio::sync::Mutex<bool>,
}

impl Pacer {
    /// How long until the thread is back within its share.
    fn overdraft(&self) -> Option<Duration> {
        let (allowance, charged) = &mut *self.account.lock();
        let (now, used) = (self.began.elapsed(), machine::threads_cpu_time());
        allowance.charge(now, used.saturating_sub(std::mem::replace(charged, used)));
        allowance.free_at().checked_sub(now).filter(|wait| !wait.is_zero())
    }

    /// Waits for the turn of a costly request, and tells whether it had to.
    pub async fn admit(&self) -> bool {
        let mut has_waited = self.line.lock().await;
        if std::mem::take(&mut *has_waited) {
            sleep(LEAST_WAIT).await;
        }
        // Cheap requests add to the overdraft all the time, and must not put this one off for ever.
        if let Some(wait) = self.overdraft() {
            *has_waited = true;
            sleep(wait).await;
        }
        *has_waited
    }

    /// For each connection. Health checks are cheap and must not wait for long, but a flood of them is not.
    pub async fn breathe(&self) {
        match self.overdraft() {
            Some(_) => sleep(LEAST_WAIT).await,
            None => tokio::task::yield_now().await,
        }
    }
}
