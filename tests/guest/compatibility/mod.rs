//! Holds the agent to what each release served and stored. The tests also print the samples that
//! `tests/releases/capture` keeps of a new release.

mod stored;
mod surface;

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixListener,
    thread,
};

use cgflex_tests::*;
use serde_json::json;

const DOCKER_SOCKET: &str = "/run/docker.sock";

/// A mock of Docker with two containers: `cache`, and one of the Compose service `shop/db`.
pub struct Docker {
    containers: [Cgroup; 2],
}

impl Docker {
    pub fn start() -> Self {
        let containers = ["c", "d"].map(|digit| Cgroup::create(&format!("docker/{}", digit.repeat(64))));
        let listener = UnixListener::bind(DOCKER_SOCKET).unwrap();
        let labels = json!({ "com.docker.compose.project": "shop", "com.docker.compose.service": "db" });
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let container = match head.contains("cccc") {
                    true => json!({ "Name": "/cache", "Config": {} }),
                    false => json!({ "Name": "/shop-db-1", "Config": { "Labels": labels } }),
                };
                _ = stream.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{container}").as_bytes());
            }
        });
        Self { containers }
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        _ = fs::remove_file(DOCKER_SOCKET);
    }
}

#[track_caller]
fn give(agent: &Agent, command: &str) {
    let outcome = agent.command(command);
    assert_eq!(outcome.code, Some(0), "{command}: {outcome:?}");
}
