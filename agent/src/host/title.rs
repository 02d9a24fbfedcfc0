//! The name that people know a cgroup by: its container's or its unit's.

use std::{fs::File, io::Read};

use serde::Deserialize;

use crate::model::{path::CgroupPath, unit::Unit};

const RUNTIMES: [&str; 4] = ["docker-", "cri-containerd-", "crio-", "libpod-"];
const ID_DIGITS: usize = 64;
const SHORT_ID_DIGITS: usize = 12;

pub fn of(path: &CgroupPath) -> Option<String> {
    match container_id(path.name()) {
        Some(id) => Some(docker_name(id).unwrap_or_else(|| id[..SHORT_ID_DIGITS].to_owned())),
        None => Unit::of(path).map(|unit| unit.name().replace("\\x2d", "-")),
    }
}

fn container_id(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let id = RUNTIMES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    (id.len() == ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(id)
}

/// From Docker's own file, since a daemon that hangs must not hold the agent up.
fn docker_name(id: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Container {
        name: String,
    }
    let mut json = Vec::new();
    File::open(format!("/var/lib/docker/containers/{id}/config.v2.json"))
        .ok()?
        .take(1 << 20)
        .read_to_end(&mut json)
        .ok()?;
    Some(serde_json::from_slice::<Container>(&json).ok()?.name.trim_start_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_and_units_have_titles() {
        let title = |path: &str| of(&CgroupPath::new(path));
        assert_eq!(title(&format!("machine.slice/libpod-{}.scope", "ab".repeat(32))).as_deref(), Some("abababababab"));
        assert_eq!(title(r"system.slice/my\x2dapp.service").as_deref(), Some("my-app.service"));
        assert_eq!(title("apps/api"), None);
    }
}
