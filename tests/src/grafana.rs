//! Fills a dashboard's variables in as Grafana's Prometheus data source does.

use std::collections::BTreeMap;

use serde_json::Value;

/// For a variable that can have several values: a regular expression, inside a double-quoted PromQL string.
fn escaped_twice(value: &str) -> String {
    let escape = |c: char| match c {
        '\\' => r"\\\\".to_owned(),
        c if "$^*{}[]'+?.()|".contains(c) => format!(r"\\{c}"),
        c => c.to_string(),
    };
    value.chars().map(escape).collect()
}

/// The `regex` format knows nothing of the string around it.
fn escaped_once(value: &str) -> String {
    value.chars().flat_map(|c| r"\^$*+?.()|[]{}/".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn alternatives(values: &[&str], escape: fn(&str) -> String) -> String {
    let joined = Vec::from_iter(values.iter().map(|value| escape(value))).join("|");
    if values.len() > 1 { format!("({joined})") } else { joined }
}

/// A variable that is not in `chosen` is set to All. `label_values` becomes a query for the same values.
pub fn filled_in(query: &str, dashboard: &Value, chosen: &BTreeMap<&str, Vec<&str>>) -> String {
    let selector = query.strip_prefix("label_values(").and_then(|rest| rest.rsplit_once(", "));
    let mut query = selector.map_or(query.to_owned(), |(series, label)| format!("count by ({label} ({series})"));
    for variable in dashboard["templating"]["list"].as_array().into_iter().flatten().filter(|it| it["type"] == "query")
    {
        let name = variable["name"].as_str().expect("a named variable");
        let [plain, regex] = match chosen.get(name) {
            None => [(); 2].map(|()| variable["allValue"].as_str().expect("a value for All").to_owned()),
            Some(values) if variable["multi"] == true || variable["includeAll"] == true => {
                [alternatives(values, escaped_twice), alternatives(values, escaped_once)]
            }
            Some(values) => [values[0].replace('\\', r"\\"), escaped_once(values[0])],
        };
        for (spelling, text) in
            [(format!("${{{name}:regex}}"), &regex), (format!("${{{name}}}"), &plain), (format!("${name}"), &plain)]
        {
            query = query.replace(&spelling, text);
        }
    }
    query.replace("$__rate_interval", "1m").replace("$__range", "10s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_format_gives_a_string_that_promql_takes() {
        let dashboard = serde_json::json!({"templating": {"list": [{"name": "c", "type": "query", "multi": true}]}});
        let chosen = [("c", vec![r"/a\x2db.service", "/b"])].into();
        assert_eq!(filled_in("$c", &dashboard, &chosen), r"(/a\\\\x2db\\.service|/b)");
        assert_eq!(filled_in("${c:regex}", &dashboard, &chosen), r"(\/a\\x2db\.service|\/b)");
    }
}
