//! The name that people know a cgroup by: its container's or its unit's.

use std::{fs::File, io::Read};

use cgflex_core::model::{layout, path::CgroupPath, unit::Unit};
use serde::Deserialize;

const SHORT_ID_DIGITS: usize = 12;

/// A container's source may give it a better one later.
pub fn of(path: &CgroupPath) -> Option<String> {
    match layout::container_digits(path) {
        Some(id) => Some(docker_name(id).unwrap_or_else(|| id[..SHORT_ID_DIGITS].to_owned())),
        None => Unit::of(path).map(|unit| unit.name().replace("\\x2d", "-")),
    }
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
