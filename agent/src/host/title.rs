//! The name that people know a cgroup by: its container's or its unit's.

use cgflex_core::model::{CgroupPath, Unit, layout};

const SHORT_ID_DIGITS: usize = 12;

/// A container's source may give it a better one later.
pub fn of(path: &CgroupPath) -> Option<String> {
    match layout::container_digits(path) {
        Some(id) => Some(id[..SHORT_ID_DIGITS].to_owned()),
        None => Unit::of(path).map(|unit| unit.name().replace("\\x2d", "-")),
    }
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
