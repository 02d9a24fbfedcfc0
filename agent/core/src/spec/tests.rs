use proptest::{option, prelude::*, sample::select};

use super::{Spec, allocation};
use crate::{
    model::{Bandwidth, Bound, CgroupPath, Diagnostic, Knob, Severity, testing::seeded},
    spec::{
        Facts, Policy,
        testing::{MACHINE, diagnostics, group, policy},
    },
};

fn owned(quota: Bandwidth) -> Facts<'static> {
    Facts { owners_quota: Some(quota), ..Facts::default() }
}

fn shown(spec: &Spec) -> String {
    spec.values().iter().map(|(knob, value)| format!("{knob}={value}")).collect::<Vec<_>>().join(", ")
}

fn means(text: &str) -> String {
    shown(&policy(text).spec(0, &CgroupPath::new("g"), Facts::default()))
}

fn keys(keys: &str) -> String {
    group(&keys.replace("; ", "\n"))
}

#[test]
fn each_mode_gives_its_kernel_values() {
    let cases = [
        ("cpu.mode = 'shared'; cpu.request = 0.4", "cpu.weight=40, cpu.max=max 100000"),
        ("cpu.mode = 'strict'; cpu.request = 0.4", "cpu.weight=40, cpu.max=40000 100000"),
        ("cpu.mode = 'relaxed'; cpu.request = 0.4; cpu.relax = 1.5", "cpu.weight=40, cpu.max=60000 100000"),
        ("cpu.request = 0.4; cpu.limit = 2", "cpu.weight=40, cpu.max=40000 100000"),
        ("cpu.limit = 0.29", "cpu.max=29000 100000"),
        ("cpu.request = 0.5", "cpu.weight=50"),
        ("cpu.quota = '25ms'; cpu.period = '50ms'; cpu.shares = 2048", "cpu.weight=200, cpu.max=25000 50000"),
        ("cpu.limit = 1; cpu.burst = '150ms'", "cpu.max=100000 100000, cpu.max.burst=100000"),
        ("cpu.limit = 1; cpu.burst = 0; memory.swap = 0", "cpu.max=100000 100000, cpu.max.burst=0, memory.swap.max=0"),
        ("cpu.request = 200", "cpu.weight=10000"),
        ("cpu.shares = 2", "cpu.weight=1"),
        ("cpu.revocable = true; cpu.request = 1", "cpu.idle=1"),
        ("memory.request = '1000001k'; memory.limit = 'max'", "memory.low=1024000000, memory.max=max"),
        ("", ""),
    ];
    for (given, expected) in cases {
        assert_eq!(means(&keys(given)), expected, "{given}");
    }
}

#[test]
fn mistakes_are_refused_with_their_line_and_remedy() {
    let cases = [
        ("cpu.limit = '5m'", 4, &["cpu.limit", "0.01", "100ms"][..]),
        ("cpu.limit = '15m'; cpu.period = '50ms'", 4, &["0.02"]),
        ("cpu.request = '5m'; cpu.limit = 1", 4, &["cpu.request", "0.01"]),
        ("cpu.limit = '200Mi'", 4, &["memory size"]),
        ("cpu.limit = '0,5'", 4, &["\"0.5\""]),
        ("cpu.limit = 0,5", 4, &["\"0.5\""]),
        ("cpu.limit = nan", 4, &["\"max\""]),
        ("cpu.limit = -1", 4, &["\"max\""]),
        ("cpu.limit = 0", 4, &["[floor]"]),
        ("cpu.weight = 11443", 4, &["1 to 10000"]),
        ("cpu.weight = 0", 4, &["1 to 10000"]),
        ("cpu.request = 1; cpu.priority = 101", 5, &["-100 to 100"]),
        ("cpu.request = 1; cpu.priority = -101", 5, &["-100 to 100"]),
        ("cpu.request = 1; cpu.priority = 0.5", 5, &["whole number"]),
        ("cpu.request = 1; cpu.priority = 'high'", 5, &["-100 to 100"]),
        ("cpu.demote = 'sometimes'", 4, &["true"]),
        ("protect = 'cpu'", 4, &["protect", "true"]),
        ("protect = true; cpu.revocable = true", 4, &["protect", "cpu.revocable", "keep one"]),
        ("protect = yes", 4, &["write protect = true"]),
        ("cpu.demote = False", 4, &["write cpu.demote = false"]),
        ("protected = true", 4, &["protect"]),
        ("memory.limit = 512", 4, &["\"512MiB\""]),
        ("memory.limit = 0", 4, &["[floor]"]),
        ("cpu.request = 2; cpu.limit = 1", 4, &["cpu.request", "cpu.limit"]),
        ("memory.request = '2G'; memory.limit = '1G'", 4, &["memory.request", "memory.limit"]),
        ("cpu.request = 1; cpu.limit = 2; cpu.relax = 2", 6, &["cpu.limit", "cpu.relax"]),
        ("cpu.request = 1; cpu.relax = 0.5", 5, &["cpu.request", "cpu.relax"]),
        ("cpu.weight = 1; cpu.shares = 2", 5, &["cpu.weight", "cpu.shares"]),
        ("cpu.limt = 1", 4, &["cpu.limit"]),
        ("cpu.mode = 'elastc'", 4, &["\"elastic\""]),
        ("cpu.mode = 'elastic'; cpu.request = 1", 4, &["cpu.limit"]),
        ("cpu.limit = 1; cpu.period = '2s'", 5, &["1ms to 1s"]),
        ("cpu.limit\u{a0}= 1", 4, &["U+00A0"]),
        ("cpu.limit = [1]", 4, &["one value"]),
    ];
    for (given, line, hints) in cases {
        let errors: Vec<_> = diagnostics(&keys(given)).into_iter().filter(Diagnostic::is_error).collect();
        let [error] = &errors[..] else { panic!("{given}: {errors:#?}") };
        let said = error.located_in("f");
        assert!(error.line == Some(line) && hints.iter().all(|hint| said.contains(hint)), "{given}: {said}");
    }
}

fn rules(rules: &[(&str, &str, &str)]) -> String {
    rules
        .iter()
        .map(|(name, cgroup, keys)| format!("[[group]]\nname = '{name}'\ncgroup = '{cgroup}'\n{keys}\n"))
        .collect()
}

#[test]
fn names_and_paths_are_checked() {
    let cases = [
        (rules(&[("a", "../../etc", "")]), true, "\"..\""),
        (rules(&[("a", "/", "cpu.limit = 1")]), true, "whole host"),
        (rules(&[("a", "/", "protect = true")]), true, "name a cgroup below it"),
        (rules(&[("a", "a", ""), ("a", "b", "")]), true, "also names"),
        (rules(&[("a", "a", ""), ("b", "/a/", "")]), true, "also belongs"),
        (rules(&[("a", "a/*", "create = true")]), true, "pattern"),
        (rules(&[("a", "a/*", ""), ("b", "a/b", "")]), false, "hidden"),
        (rules(&[("a", "a", "cpu.limit = 500")]), false, "\"500m\""),
        (rules(&[("a", "a", "cpu.limit = 1"), ("b", "a/b", "cpu.limit = 2")]), false, "binds first"),
        (rules(&[("a", "a", "memory.request = '1G'"), ("b", "a/b", "memory.request = '2G'")]), false, "protected only"),
    ];
    for (text, is_error, hint) in cases {
        let found = diagnostics(&text);
        assert!(
            matches!(&found[..], [one] if one.is_error() == is_error && one.located_in("f").contains(hint)),
            "{text}{found:#?}"
        );
    }
}

#[test]
fn every_error_is_reported_in_one_go() {
    let text = format!(
        "[host]\ncpu = 'many'\n{}{}",
        keys("cpu.limit = 1 core; memory.limit = 5"),
        rules(&[("h", "h", "cpu.limit = '1m'")])
    );
    assert_eq!(diagnostics(&text).iter().map(|error| error.line.unwrap()).collect::<Vec<_>>(), [2, 6, 7, 11]);
}

#[test]
fn a_messy_file_means_what_a_clean_one_does() {
    let clean = keys("cpu.mode = 'relaxed'; cpu.limit = '1500m'; cpu.period = '50ms'; memory.limit = '512MiB'");
    let messy = keys("cpu.mode = ' Relaxed '; cpu.limit = ' 1500 M'; cpu.period = '50 MS '; memory.limit = '512 mib'");
    for line_end in ["\r\n", "\r"] {
        assert_eq!(means(&format!("\u{feff}{}", messy.replace('\n', line_end))), means(&clean));
    }
}

#[test]
fn a_systemd_name_keeps_its_backslash_in_either_quotes() {
    for quoted in [r#""a\x2db.slice""#, r#""a\\x2db.slice""#, r"'a\x2db.slice'"] {
        let policy = policy(&format!("[[group]]\nname = 'g'\ncgroup = {quoted}"));
        assert_eq!(policy.rule_for(&CgroupPath::new(r"a\x2db.slice")), Some(0), "{quoted}");
    }
}

#[test]
fn floors_lift_only_what_is_under_them_and_count_for_nothing() {
    let floored = |given| format!("[floor]\ncpu = '10m'\ncpu_shares = 30\nmemory = '2MiB'\n{}", keys(given));
    let zero = floored("cpu.mode = 'strict'; cpu.request = 0; memory.request = 0; memory.limit = 0; memory.swap = 0");
    assert_eq!(
        means(&zero),
        "cpu.weight=3, cpu.max=1000 100000, memory.low=2097152, memory.swap.max=0, memory.max=2097152"
    );
    let above = "cpu.mode = 'strict'; cpu.request = 0.5; memory.limit = '3MiB'";
    assert_eq!(means(&floored(above)), means(&keys(above)));
    assert_eq!((allocated(&zero).cpu_allocated_cores, allocated(&zero).memory_allocated_bytes), (0.0, 0));
}

fn allocated(text: &str) -> crate::spec::allocation::Allocation {
    let policy = policy(text);
    allocation::of_host(&policy.config.host, &policy.exact_specs())
}

#[test]
fn a_request_is_counted_once_and_apart_from_the_weight() {
    assert_eq!(allocated(&keys("cpu.request = 0.1; cpu.weight = 5000")).cpu_free_cores, 3.9);
    let nested = [
        ("a", "a", "cpu.request = 1"),
        ("b", "a/x/b", "cpu.request = 0.5"),
        ("c", "c", "cpu.request = 2\ncpu.revocable = true"),
    ];
    assert_eq!(allocated(&rules(&nested)).cpu_allocated_cores, 1.0);
    assert_eq!(means(&rules(&nested)), "cpu.weight=100");
}

#[test]
fn overcommit_is_a_warning_until_it_passes_the_bound() {
    let two = rules(&[("a", "a", "cpu.request = 3"), ("b", "b", "cpu.request = 3")]);
    let severities =
        |host| diagnostics(&format!("{host}\n{two}")).iter().map(|found| found.severity).collect::<Vec<_>>();
    assert_eq!(severities(""), [Severity::Warning]);
    assert_eq!(severities("host.overcommit = 1.5"), [Severity::Warning]);
    assert_eq!(severities("host.overcommit = 1.499"), [Severity::Error]);
}

#[test]
fn an_inherited_quota_keeps_its_period_and_an_unlimited_one_is_left_alone() {
    let policy = policy(&keys("cpu.request = 'inherit'; cpu.relax = 3"));
    let spec = policy.spec(0, &CgroupPath::new("g"), owned(Bandwidth { quota: Bound::At(15_000), period: 50_000 }));
    assert_eq!((shown(&spec).as_str(), spec.request, spec.limit), ("cpu.max=15000 50000", Some(0.3), Some(0.9)));
    assert_eq!(
        *policy.spec(0, &CgroupPath::new("g"), owned(Bandwidth { quota: Bound::Max, period: 50_000 })),
        Spec { inherits: true, is_inherited: true, ..Spec::default() }
    );
}

fn any_config() -> impl Strategy<Value = String> {
    let line = |key: &'static str, values: BoxedStrategy<String>, odds| {
        option::weighted(odds, values.prop_map(move |value| format!("{key} = '{value}'\n")))
    };
    let one_of = |values: &'static [&str]| select(values).prop_map(str::to_owned).boxed();
    let cores = || {
        prop_oneof![(0..4000u64).prop_map(|millis| format!("{millis}m")), one_of(&["0", "1m", "10m", "1000000", "max"])]
            .boxed()
    };
    let time = || {
        prop_oneof![(0..1_100_000u64).prop_map(|micros| format!("{micros}us")), one_of(&["1ms", "1s", "1000s"])].boxed()
    };
    let bytes = || {
        prop_oneof![(0..1u64 << 34).prop_map(|bytes| bytes.to_string()), one_of(&["0", "1k", "max", "50%", "1024P"])]
            .boxed()
    };
    let count = || (0..12_000u64).prop_map(|count| count.to_string()).boxed();
    let floors = vec![
        line("floor.cpu", cores(), 0.3),
        line("floor.cpu_shares", count(), 0.2),
        line("floor.memory", bytes(), 0.2),
    ];
    let keys = vec![
        line("cpu.mode", one_of(&["shared", "strict", "relaxed", "elastic"]), 0.3),
        line("cpu.request", prop_oneof![3 => cores(), 1 => one_of(&["inherit"])].boxed(), 0.7),
        line("cpu.limit", cores(), 0.4),
        line("cpu.relax", one_of(&["1", "1.001", "3", "1000000"]), 0.3),
        line("cpu.quota", time(), 0.1),
        line("cpu.weight", count(), 0.15),
        line("cpu.shares", count(), 0.15),
        line("cpu.burst", time(), 0.4),
        line("cpu.period", time(), 0.4),
        line("cpu.revocable", one_of(&["true", "false"]), 0.1),
        line("memory.request", bytes(), 0.2),
        line("memory.high", bytes(), 0.2),
        line("memory.limit", bytes(), 0.2),
    ];
    let join = |lines: Vec<Option<String>>| lines.into_iter().flatten().collect::<String>();
    (floors, keys).prop_map(move |(floors, keys)| join(floors) + &group(&join(keys)))
}

/// The checks in the kernel's `tg_set_cfs_bandwidth`, `cpu_weight_write_u64` and `page_counter_memparse`.
fn kernel_takes_unchanged(spec: &Spec) -> bool {
    const MOST_RUNTIME: u64 = (1 << 44) - 1;
    let values = spec.values();
    let number = |knob| values.get(&knob).and_then(|value| value.bound().amount());
    let burst = number(Knob::CpuBurst).unwrap_or(0);
    let mut quotas = number(Knob::CpuMax).into_iter().chain(spec.highest_quota());
    let period = values.get(&Knob::CpuMax).and_then(|value| value.bandwidth()).map(|bandwidth| bandwidth.period);
    period.is_none_or(|period| (1000..=1_000_000).contains(&period))
        && quotas.all(|quota| quota >= 1000 && quota >= burst && quota + burst <= MOST_RUNTIME)
        && number(Knob::CpuWeight)
            .is_none_or(|weight| (1..=10_000).contains(&weight) && number(Knob::CpuIdle) != Some(1))
        && [Knob::MemoryLow, Knob::MemoryHigh, Knob::MemoryMax]
            .into_iter()
            .filter_map(number)
            .all(|bytes| bytes % MACHINE.page_size == 0)
}

proptest! {
    #![proptest_config(ProptestConfig { max_global_rejects: 100_000, ..seeded(3000) })]

    #[test]
    fn every_accepted_config_gives_values_that_the_kernel_accepts(text in any_config(), quota in 1000..2_000_000u64, period in 1000..=1_000_000u64) {
        let (policy, _) = Policy::from_texts(text.as_str().into(), MACHINE);
        prop_assume!(policy.is_some());
        let spec = policy.unwrap().spec(0, &CgroupPath::new("g"), owned(Bandwidth { quota: Bound::At(quota), period }));
        prop_assert!(kernel_takes_unchanged(&spec), "{text}{spec:#?}");
    }
}

#[test]
fn a_weight_may_be_lowered_unless_the_rule_forbids_it() {
    let cases = [
        ("cpu.request = 0.3; cpu.limit = 1", false),
        ("cpu.request = 0.3; cpu.limit = 1; cpu.demote = false", true),
        ("cpu.request = 0.3; cpu.limit = 1; cpu.revocable = true", true),
        ("cpu.request = 'inherit'; cpu.relax = 3", false),
    ];
    for (given, expected) in cases {
        let owner = Bandwidth { quota: Bound::At(30_000), period: 100_000 };
        assert_eq!(policy(&keys(given)).spec(0, &CgroupPath::new("g"), owned(owner)).keeps_weight, expected, "{given}");
    }
    assert_eq!(policy("floor.cpu_weight = 10").least_weight(), 10);
}

#[test]
fn a_priority_reads_as_people_type_it() {
    for (given, expected) in [("-100", -100), ("100", 100), ("+5", 5), ("' -5 '", -5), ("'\u{2212}5'", -5)] {
        let text = keys(&format!("cpu.request = 1; cpu.priority = {given}"));
        assert_eq!(policy(&text).spec(0, &CgroupPath::new("g"), Facts::default()).priority, expected, "{given}");
    }
}

#[test]
fn a_parent_needs_the_weight_of_the_nearest_requests_below_it() {
    let rules = [
        ("apps/shop/db", "cpu.request = 1.5"),
        ("apps/shop/db/backup", "cpu.request = 0.5"),
        ("apps/web", "cpu.request = 0.2"),
        ("apps/batch", "cpu.request = 1\ncpu.revocable = true"),
    ];
    let text = rules.map(|(path, keys)| format!("[[group]]\nname = '{path}'\ncgroup = '{path}'\n{keys}\n")).concat();
    let expected = [("apps", 170), ("apps/shop", 150)].map(|(path, weight)| (CgroupPath::new(path), weight));
    assert_eq!(allocation::weight_needs(&policy(&text).exact_specs()), expected.into());
}

#[test]
fn a_rule_is_for_its_patterns_less_its_exclusions_and_the_rest_falls_through() {
    let policy = policy(
        "[[group]]\nname = 'some'\ncgroup = ['a/*', 'b/**', 'c', 'd']\nexclude = ['a/db', 'b/*/tmp', 'd']\n\
         [[group]]\nname = 'rest'\ncgroup = 'a/*'",
    );
    let rules = ["a/web", "a/db", "b/x/y", "b/x/tmp", "c", "d"].map(|path| policy.rule_for(&CgroupPath::new(path)));
    assert_eq!(rules, [Some(0), Some(1), Some(0), None, Some(0), None]);
}

#[test]
fn a_share_of_the_host_follows_its_cpus_and_a_bare_percentage_is_of_one_core() {
    let text = keys("cpu.request = '25%'; cpu.limit = '25% of host'");
    let limits = |policy: Policy| policy.rules().map(|(_, spec)| (spec.request, spec.limit)).next();
    assert_eq!(limits(policy(&text)), Some((Some(0.25), Some(1.0))));
    let larger = super::config::Machine { cpus: 16, millicores: 16_000, ..MACHINE };
    assert_eq!(limits(policy(&text).on(larger, Default::default())), Some((Some(0.25), Some(4.0))));
}

#[test]
fn credit_that_is_too_little_to_borrow_from_is_warned_of_with_the_least_that_will_do() {
    let found = |credit| diagnostics(&keys(&format!("cpu.request = 3; cpu.limit = 4; cpu.credit = '{credit}'")));
    let [warning] = &found("500ms")[..] else { panic!("{:#?}", found("500ms")) };
    let said = warning.located_in("f");
    assert!(!warning.is_error() && said.contains("too little to borrow") && said.contains("at least 600ms"), "{said}");
    assert!(found("600ms").is_empty());

    let policy = policy(&keys("cpu.request = 'inherit'; cpu.relax = 2; cpu.credit = '1s'"));
    let spec = policy.spec(0, &CgroupPath::new("g"), owned(Bandwidth { quota: Bound::At(800_000), period: 100_000 }));
    assert!(spec.warning.as_ref().is_some_and(|warning| warning.contains("too little to borrow")), "{spec:?}");
}
