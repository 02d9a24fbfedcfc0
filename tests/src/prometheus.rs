//! A real Prometheus, on loopback.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Agent, Process, http, seconds, within};

pub struct Prometheus {
    server: Process,
    _directory: TempDir,
    port: u16,
}

impl Prometheus {
    pub fn scraping(agent: &Agent) -> Self {
        Self::with_rules(&[agent.port()], "groups: []")
    }

    /// It scrapes these ports, and judges the rules, once a second.
    pub fn with_rules(ports: &[u16], rules: &str) -> Self {
        Self::scraping_every(1, ports, rules)
    }

    pub fn scraping_every(seconds: u32, ports: &[u16], rules: &str) -> Self {
        let targets = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
        let config = format!(
            "global: {{scrape_interval: {seconds}s, evaluation_interval: 1s}}\nrule_files: [rules.yml]\n\
             scrape_configs: [{{job_name: cgflex, static_configs: [{{targets: {targets:?}}}]}}]\n"
        );
        Self::spawn(&config, rules, &[])
    }

    /// Returns once it is ready.
    pub fn start(config: &str, flags: &[&str]) -> Self {
        let prometheus = Self::spawn(config, "", flags);
        prometheus.wait_for("vector(1)");
        prometheus
    }

    pub fn spawn(config: &str, rules: &str, flags: &[&str]) -> Self {
        let (directory, port) = (tempfile::tempdir().expect("a scratch directory"), http::free_port());
        for (name, text) in [("prometheus.yml", config), ("rules.yml", rules)] {
            fs::write(directory.path().join(name), text).expect("a writable directory");
        }
        let mut server = Command::new("prometheus");
        server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).args(flags).current_dir(&directory);
        Self {
            server: Process::spawn(server.arg(format!("--web.listen-address=127.0.0.1:{port}"))),
            _directory: directory,
            port,
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.server.cpu_seconds()
    }

    /// Waits until the query gives at least one number, and returns its series.
    #[track_caller]
    pub fn wait_for(&self, query: &str) -> Vec<Value> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (mut answer, mut series) = (String::new(), Vec::new());
        let has_data = within(seconds(90), || {
            let Ok(response) = http::get(self.port, &format!("/api/v1/query?query={encoded}")) else { return false };
            answer = response.text().to_owned();
            assert_ne!(response.status, 400, "{query}: {answer}");
            series = serde_json::from_str::<Value>(&answer)
                .ok()
                .and_then(|json| json["data"]["result"].as_array().cloned())
                .unwrap_or_default();
            series.iter().any(|series| series["value"][1] != "NaN")
        });
        assert!(has_data, "{query} gives no data: {answer}");
        series
    }
}
