//! What each release accepted, printed and wrote; see `tests/releases`.

use std::collections::BTreeMap;

use serde_json::Value;

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/releases.rs"));

pub struct Release {
    pub name: &'static str,
    /// By their paths within its directory.
    pub files: BTreeMap<&'static str, String>,
}

impl Release {
    /// Those that have `file`. It fails if none has, so that a loop over them always checks something.
    #[track_caller]
    pub fn all_with(file: &str) -> Vec<Self> {
        let mut releases = BTreeMap::new();
        for (path, text) in FILES {
            if let Some((name, path)) = path.strip_prefix("releases/").and_then(|path| path.split_once('/')) {
                let release = releases.entry(name).or_insert(Self { name, files: BTreeMap::new() });
                release.files.insert(path, text.to_string());
            }
        }
        let found = Vec::from_iter(releases.into_values().filter(|release| release.files.contains_key(file)));
        assert!(!found.is_empty(), "no release has {file}");
        found
    }

    #[track_caller]
    pub fn file(&self, path: &str) -> &str {
        let text = self.files.get(path).filter(|text| !text.trim().is_empty());
        text.unwrap_or_else(|| panic!("{path} of {} is missing or empty", self.name))
    }
}

/// Prints a file for `tests/releases/capture` to pick up.
pub fn offer(path: &str, text: &str) {
    println!();
    text.lines().for_each(|line| println!("sample {path} {line}"));
}

/// Whether `now` has every value of `released` in the same place. It may have more fields.
pub fn keeps(now: &Value, released: &Value) -> bool {
    match (now, released) {
        (Value::Object(now), Value::Object(released)) => {
            released.iter().all(|(name, field)| now.get(name).is_some_and(|now| keeps(now, field)))
        }
        (Value::Array(now), Value::Array(released)) => {
            now.len() == released.len() && now.iter().zip(released).all(|(now, item)| keeps(now, item))
        }
        _ => now == released,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_may_be_added_but_no_value_lost_or_changed() {
        let released = json!({"days": [{"used": 1, "quota": null}]});
        let is_kept_in = |days| keeps(&json!({"days": days}), &released);
        assert!(is_kept_in(json!([{"used": 1, "quota": null, "new": 2}])));
        assert!(![json!([]), json!([{"used": 1}]), json!([{"used": 0, "quota": null}])].into_iter().any(is_kept_in));
    }
}
