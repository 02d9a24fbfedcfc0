//! Loads that try to get a group past its hard limit or its credit.

use std::{fs, thread::sleep, time::Duration};

use super::{
    Figure, Point, Run,
    monitor::{PERIOD, monitored},
    policy::{Subject, Terms},
    scenarios::{HOG, Trial, writes_per_minute},
    stats::windows,
};
use crate::{Agent, Signal, rule, run_first, seconds};

/// Well under a period, so that the worst window is not missed.
const FINE: Duration = Duration::from_millis(25);

impl Trial {
    pub fn runaway(&self, span: u64, credit: f64) -> Run {
        let subjects = [Subject::hog("runaway", Terms { credit: Some(credit), ..Terms::USUAL })];
        let Subject { group, terms, .. } = &subjects[0];
        let mut spinners = group.prepare(HOG);
        let _agent = self.enforce(&subjects, "");
        let (figures, timeline) = monitored(&subjects, self.policy, PERIOD, |start| {
            spinners.go();
            sleep(seconds(span));
            let (used, elapsed) = (group.cpu_seconds(), start.elapsed().as_secs_f64());
            [(Figure::Cores, used / elapsed), (Figure::UseOfAllowance, used / (terms.request * elapsed + credit))]
        });
        Run::new(self.policy, figures, timeline)
    }

    pub fn reloads(&self, span: u64, limits: [f64; 2], every: Duration) -> Run {
        let subjects = [Subject::hog("hog", Terms::USUAL)];
        let hog = &subjects[0].group;
        let mut spinners = hog.prepare(HOG);
        let configs = limits.map(|limit| rule("hog", &format!("cpu.limit = {limit}")));
        run_first();
        let mut agent = Agent::start(&configs[0]);
        let (file, draft) = (agent.config_file(), agent.config_file() + ".new");
        let texts = configs.map(|config| {
            agent.write_config(&config);
            fs::read(&file).expect("the config")
        });
        let watch = hog.watch();
        let (elapsed, timeline) = monitored(&subjects, self.policy, FINE, |start| {
            spinners.go();
            for text in texts.iter().cycle().take_while(|_| start.elapsed() < seconds(span)) {
                // Renamed into place, since a reload that met a truncated file would lift the limit.
                fs::write(&draft, text).and_then(|()| fs::rename(&draft, &file)).expect("a writable config");
                agent.signal(Signal::SIGHUP);
                sleep(every);
            }
            start.elapsed()
        });
        let most = peak(&timeline, 10.0) / limits[0].max(limits[1]);
        Run::new(self.policy, [(Figure::PeakOverTenSeconds, most), writes_per_minute(&watch, elapsed)], timeline)
    }
}

fn peak(timeline: &[Point], span: f64) -> f64 {
    windows(timeline, span).map(|(_, cores)| cores).reduce(f64::max).expect("a run that is longer than the window")
}
