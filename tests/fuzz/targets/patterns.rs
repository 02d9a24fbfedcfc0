//! The first line is a path, and the others are patterns. The search must reach whatever matches.

#![no_main]

use cgflex_core::{
    model::CgroupPath,
    spec::config::{Pattern, Patterns},
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.lines();
    let names = lines.next().unwrap_or_default().split('/').filter(|name| !name.is_empty()).take(64);
    let path = names.fold(CgroupPath::root(), |path, name| path.child(name.as_ref()));
    let (mut all, mut matches) = (Patterns::default(), Vec::new());
    for (number, pattern) in lines.filter_map(|line| Pattern::parse(line).ok()).enumerate() {
        let mut alone = Patterns::default();
        alone.add(&pattern, number);
        matches.push(alone.matching(&path).next().is_some());
        let cover = all.first_to_cover(&pattern, &mut 100_000);
        assert!(!matches[number] || cover.is_none_or(|cover| matches[cover]), "{pattern} is not covered");
        all.add(&pattern, number);
    }
    assert_eq!(all.matching(&path).min(), matches.iter().position(|matches| *matches));
    assert!(!matches.contains(&true) || path.ancestors().all(|above| all.may_match_below(&above)));
});
