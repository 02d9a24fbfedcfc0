//! Finding the Debian mirror that this machine already uses.

use std::{env, fs, path::PathBuf};

const RELEASES: [&str; 9] =
    ["bullseye", "bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing", "unstable"];

pub fn codename() -> Option<String> {
    let release = fs::read_to_string("/etc/os-release").ok()?;
    Some(release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="))?.trim_matches('"').to_owned())
}

pub fn mirror() -> Option<String> {
    if let Ok(mirror) = env::var("CGFLEX_DEBIAN_MIRROR") {
        return Some(mirror);
    }
    let parts = fs::read_dir("/etc/apt/sources.list.d").into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = parts.map(|entry| entry.path()).chain(["/etc/apt/sources.list".into()]).collect();
    files.sort();
    let sources = files.iter().flat_map(|file| {
        let text = fs::read_to_string(file).unwrap_or_default();
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("sources") => deb822(&text),
            Some("list") => one_line(&text),
            _ => Vec::new(),
        }
    });
    choose(sources)
}

struct Source {
    uri: String,
    suites: String,
    components: String,
}

/// Vendors' repositories borrow Debian's suite names, but only Debian also has `-updates`.
fn choose(sources: impl IntoIterator<Item = Source>) -> Option<String> {
    let mut ranked = Vec::new();
    for Source { uri, suites, components } in sources {
        let has =
            |suffix| suites.split_whitespace().filter_map(|s| s.strip_suffix(suffix)).any(|s| RELEASES.contains(&s));
        let has_main = components.split_whitespace().any(|component| component == "main");
        if has_main && !uri.starts_with("cdrom:") && (has("") || has("-updates")) {
            ranked.push((!has("-updates"), !uri.trim_end_matches('/').ends_with("/debian"), uri));
        }
    }
    ranked.into_iter().min().map(|(.., uri)| uri)
}

fn one_line(text: &str) -> Vec<Source> {
    let parse = |line: &str| {
        let rest = line.split('#').next()?.trim().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim();
        let rest = if rest.starts_with('[') { rest.split_once(']')?.1 } else { rest };
        let mut words = rest.split_whitespace();
        let (uri, suites) = (words.next()?.to_owned(), words.next()?.to_owned());
        Some(Source { uri, suites, components: words.collect::<Vec<_>>().join(" ") })
    };
    text.lines().filter_map(parse).collect()
}

fn deb822(text: &str) -> Vec<Source> {
    let parse = |stanza: &str| {
        let field = |name: &str| {
            let mut fields = stanza.lines().filter_map(|line| line.split_once(':'));
            fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().to_owned())
        };
        if field("Enabled").is_some_and(|enabled| enabled == "no") {
            return None;
        }
        let uri = field("URIs")?.split_whitespace().next()?.to_owned();
        Some(Source { uri, suites: field("Suites")?, components: field("Components")? })
    };
    text.split("\n\n").filter_map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_main_archive_from_stanzas() {
        let text = "Enabled: no\nURIs: http://a.test/debian\nSuites: trixie-updates\nComponents: main\n\n\
                    URIs: http://b.test/debian-security\nSuites: trixie-security\nComponents: main\n\n\
                    # URIs: http://c.test/debian\nURIs: http://d.test/debian\nSuites: trixie\nComponents: main\n";
        assert_eq!(choose(deb822(text)).as_deref(), Some("http://d.test/debian"));
    }

    #[test]
    fn prefers_debian_to_a_vendor_in_one_line_lists() {
        let text = "deb http://a.test/debian bookworm main\n\
                    # deb http://b.test/debian bookworm-updates main\n\
                    deb [arch=amd64 signed-by=/k.gpg] http://c.test/mirror bookworm-updates main contrib\n";
        assert_eq!(choose(one_line(text)).as_deref(), Some("http://c.test/mirror"));
    }

    #[test]
    fn other_distributions_have_no_debian_mirror() {
        assert_eq!(choose(one_line("deb http://a.test/ubuntu noble main\n")), None);
    }
}
