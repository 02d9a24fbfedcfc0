//! What others build on, written as one fact to a line, so that a release's facts can be kept in a file.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::Metrics;

pub type Facts = BTreeSet<String>;

/// JSON fields and labels whose values come from a fixed list.
const FIELD_VOCABULARIES: [&str; 2] = ["mode", "severity"];
const LABEL_VOCABULARIES: [&str; 6] = ["cause", "event", "kind", "knob", "le", "reason"];

/// Facts like `.cgroups[].cpu.weight: integer` and `.cgroups[].mode = "strict"`.
pub fn of_json(document: &Value) -> Facts {
    let mut facts = Facts::new();
    describe("", document, &mut facts);
    facts
}

fn describe(path: &str, value: &Value, facts: &mut Facts) {
    let kind = match value {
        Value::Object(fields) => {
            return fields.iter().for_each(|(name, field)| describe(&format!("{path}.{name}"), field, facts));
        }
        Value::Array(items) => return items.iter().for_each(|item| describe(&format!("{path}[]"), item, facts)),
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
    };
    facts.insert(format!("{path}: {kind}"));
    if value.is_string() && path.rsplit('.').next().is_some_and(|name| FIELD_VOCABULARIES.contains(&name)) {
        facts.insert(format!("{path} = {value}"));
    }
}

/// Facts like `cgflex_drift_total: counter {cgroup,group,knob}` and `cgflex_drift_total knob = "cpu.max"`.
#[track_caller]
pub fn of_scrape(text: &str) -> Facts {
    let kinds: BTreeMap<_, _> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    let mut facts = Facts::new();
    for sample in Metrics::parse(text).samples {
        let name = sample.name.as_str();
        // A histogram's samples add `_bucket`, `_sum` or `_count` to its name.
        let kind = kinds.get(name).or_else(|| kinds.get(name.rsplit_once('_')?.0)).unwrap_or(&"untyped");
        let labels: Vec<_> = sample.labels.keys().map(String::as_str).collect();
        facts.insert(format!("{name}: {kind} {{{}}}", labels.join(",")));
        let words = sample.labels.iter().filter(|(label, _)| LABEL_VOCABULARIES.contains(&label.as_str()));
        facts.extend(words.map(|(label, word)| format!("{name} {label} = {word:?}")));
    }
    facts
}

/// Whether `fact` is the released info series with more labels. Queries take from such a series only those they name.
fn widens(fact: &str, released: &str) -> bool {
    let split = |fact: &str| {
        let (name, labels) = fact.strip_suffix('}')?.split_once("_info: gauge {")?;
        Some((name.to_owned(), Facts::from_iter(labels.split(',').map(str::to_owned))))
    };
    split(fact).zip(split(released)).is_some_and(|(new, old)| new.0 == old.0 && new.1.is_superset(&old.1))
}

/// Each released fact that is gone, and each released name that has gained another type or other labels.
pub fn breaches(released: &Facts, found: &Facts) -> Vec<String> {
    let as_released = |fact: &String| released.iter().find(|it| widens(fact, it)).unwrap_or(fact).clone();
    let found = &Facts::from_iter(found.iter().map(as_released));
    let typed_name = |fact: &str| fact.split_once(": ").filter(|(_, kind)| *kind != "null").map(|it| it.0.to_owned());
    let names: Facts = released.iter().filter_map(|fact| typed_name(fact)).collect();
    let changed = found.difference(released).filter(|fact| typed_name(fact).is_some_and(|name| names.contains(&name)));
    let gone = released.difference(found).map(|fact| format!("gone: {fact}"));
    gone.chain(changed.map(|fact| format!("changed: {fact}"))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_may_be_added_but_not_removed_or_given_another_type() {
        let released = of_json(&json!({"list": [{"count": 1, "mode": "strict"}]}));
        let breaches = |items| breaches(&released, &of_json(&json!({"list": items})));
        assert_eq!(breaches(json!([{"count": 2, "mode": "strict", "new": true}, {"mode": "new"}])), [""; 0]);
        assert_eq!(breaches(json!([{"mode": "strict"}])), ["gone: .list[].count: integer"]);
        assert_eq!(breaches(json!([{"count": 1, "mode": "hard"}])), [r#"gone: .list[].mode = "strict""#]);
        assert_eq!(
            breaches(json!([{"count": 1, "mode": "strict"}, {"count": 0.5}])),
            ["changed: .list[].count: float"]
        );
    }

    #[test]
    fn only_an_info_series_may_gain_a_label_and_none_may_lose_one() {
        let count = |name: &str, labels: &str| {
            let facts = |labels| Facts::from([format!("{name}: gauge {{{labels}}}")]);
            breaches(&facts("a,b"), &facts(labels)).len()
        };
        assert_eq!([count("x_info", "a,b,c"), count("x_info", "a,c"), count("x", "a,b,c")], [0, 2, 2]);
    }

    #[test]
    fn a_series_is_known_by_its_type_labels_and_fixed_words() {
        let facts = of_scrape("# TYPE wait histogram\nwait_sum{group=\"api\",cause=\"throttled\"} 1\n");
        assert_eq!(Vec::from_iter(facts), [r#"wait_sum cause = "throttled""#, "wait_sum: histogram {cause,group}"]);
    }
}
