//! Any text gives a policy or an error, and a policy gives a spec for any cgroup.

#![no_main]

use cgflex_core::{
    model::{Bandwidth, Bound, CgroupPath, Diagnostic},
    spec::{Facts, Policy, config::Machine},
};

const MACHINE: Machine = Machine { cpus: 4, millicores: 4000, memory: 8 << 30, page_size: 4096 };

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (policy, diagnostics) = Policy::from_texts(text.into(), MACHINE);
    assert_eq!(policy.is_none(), diagnostics.iter().any(Diagnostic::is_error));
    assert!(diagnostics.iter().all(|it| !it.remedy.is_empty() && !it.located_in("file").contains(char::is_control)));
    let Some(policy) = policy else { return };
    for (quota, period) in [(1000, 1_000_000), (1 << 43, 1000)] {
        let facts = Facts { owners_quota: Some(Bandwidth { quota: Bound::At(quota), period }), ..Facts::default() };
        for rule in 0..policy.config.rules.len() {
            let terms = policy.spec(rule, &CgroupPath::new("a/b"), facts).terms;
            assert!(terms.is_none_or(|terms| terms.request <= terms.limit));
        }
    }
});
