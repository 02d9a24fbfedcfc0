//! Where a load's requests come from: a window of an Azure trace, or a seeded stand-in.

use std::path::Path;

use anyhow::Result;
use cgflex_tests::arrivals;

use crate::trace::Trace;

pub const SPEED: f64 = 4.0;

pub struct Arrivals {
    pub times: Vec<f64>,
    /// How long they take to play.
    pub seconds: f64,
    /// Where they are from, as a phrase.
    pub source: String,
}

/// The folder of the traces, if there is one.
#[derive(Clone, Copy)]
pub struct Traces<'a>(pub Option<&'a Path>);

impl Traces<'_> {
    /// `start` and `end` are seconds of the trace; `seed` is the stand-in's.
    pub fn bursty(self, start: f64, end: f64, seed: u64) -> Result<Arrivals> {
        self.window("code", start, end, |seconds| arrivals::bursty(seconds, seed))
    }

    pub fn calm(self, start: f64, end: f64) -> Result<Arrivals> {
        self.window("conv", start, end, |seconds| arrivals::poisson(22.0, seconds, 1))
    }

    fn window(self, trace: &str, start: f64, end: f64, stand_in: impl Fn(f64) -> Vec<f64>) -> Result<Arrivals> {
        let seconds = (end - start) / SPEED;
        let Some(directory) = self.0 else {
            let source = format!("a built-in seeded load of {seconds} s, not a trace");
            return Ok(Arrivals { times: stand_in(seconds), seconds, source });
        };
        let file = directory.join(format!("AzureLLMInferenceTrace_{trace}.csv"));
        let source = format!("the Azure {trace} trace from second {start} to {end} at {SPEED}x speed");
        Ok(Arrivals { times: Trace::read(&file)?.window(start, end - start, SPEED)?, seconds, source })
    }
}
