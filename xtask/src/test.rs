//! `cargo xtask test`: every check, from formatting to tests on real kernels.

use std::{
    collections::BTreeMap,
    fmt,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    cargo::{Arch, Workspace},
    guest::{self, Guest, Kernel, Tree},
    host, package, probe,
    process::{Run, say},
};

/// Kernel series, and the tests that each is limited to. Linux 6.1 has the older scheduler, and the Debian guests
/// run on it too.
const MATRIX: [(&str, Option<&str>); 4] = [
    ("5.10", Some("probe::")),
    ("6.1", Some("probe::,elastic::,weights::,memory::")),
    ("6.12", Some("probe::")),
    ("7", None),
];
/// These modules of tests need a whole Debian system, and each gets a guest of its own.
const DEBIAN_MODULES: [(&str, Planter); 2] = [("systemd", debian_tree), ("kubernetes", kubernetes_tree)];
/// It takes a quarter of an hour under emulation, so it runs only when a filter names it.
const ON_REQUEST: &str = "kubernetes";
/// Enough to show that the probe loads and measures there, and that loans are recalled.
const ARM64_TESTS: &str = "elastic::,pods::a_pod_follows,pods::a_kubernetes_request";
/// It has systemd 247, which one test switches to.
const OLD_SYSTEMD_RELEASE: &str = "bullseye";
const DEBIAN_KERNEL: &str = "6.1";
/// Programs that guest tests use besides ours and busybox, with their Debian packages.
const GUEST_PROGRAMS: [(&str, &str); 2] = [("prometheus", "prometheus"), ("promtool", "prometheus")];
/// tmux will not start without it.
const UTF8_LOCALE: &str = "/usr/lib/locale/C.utf8/LC_CTYPE";

type Programs = BTreeMap<String, PathBuf>;
type Planter = fn(&Workspace, &Programs) -> Result<Tree>;

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain this, or one of several parted by commas; lints are left out
    filter: Option<String>,
    /// Run the guest tests on this kernel: 5.10, 6.1, 6.12, 7 or an image; may be repeated
    /// [default: all tests on 7, some on 6.1, and those of the probe on 5.10 and 6.12 too]
    #[arg(long = "kernel", value_name = "SERIES|IMAGE")]
    kernels: Vec<Kernel>,
    /// Run only the guest tests
    #[arg(long)]
    guest_only: bool,
    /// Run only lints and unit tests
    #[arg(long, conflicts_with_all = ["guest_only", "kernels"])]
    host_only: bool,
    /// Run only some guest tests of the arm64 build, in an emulated arm64 guest
    #[arg(long, conflicts_with_all = ["host_only", "kernels", "agent"])]
    arm64: bool,
    /// Show what passing guest tests print, too
    #[arg(long)]
    no_capture: bool,
    #[command(flatten)]
    guest: guest::Options,
}

/// The summary has already said what failed.
#[derive(Debug)]
pub struct Failed;

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("tests failed")
    }
}

impl std::error::Error for Failed {}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let mut tally = Tally::default();
    if options.arm64 {
        tally.step("guest tests on arm64", |tally| arm64_tests(workspace, options, tally));
    } else if !options.guest_only {
        if options.filter.is_none() {
            lint(workspace, &mut tally);
        }
        tally.step("unit tests", |tally| unit_tests(workspace, options, tally));
    }
    if !options.host_only
        && !options.arm64
        && let Some(programs) = tally.step("building for guests", |_| own_programs(workspace, options))
    {
        let is_named = |module: &str| options.filter.as_ref().map(|filter| filter.starts_with(module));
        if DEBIAN_MODULES.iter().all(|(module, _)| is_named(module) != Some(true)) {
            for (kernel, module) in kernels(options) {
                tally.step(&format!("guest tests on {kernel}"), |tally| {
                    guest_tests(workspace, options, &plain_tree(workspace, &programs)?, (&kernel, module), tally)
                });
            }
        }
        let is_wanted = |module: &str| is_named(module).unwrap_or(module != ON_REQUEST);
        for (module, plant) in DEBIAN_MODULES.into_iter().filter(|(module, _)| is_wanted(module)) {
            let kernel = options.kernels.first().cloned().unwrap_or_else(|| Kernel::series(DEBIAN_KERNEL));
            tally.step(&format!("tests with {module} on {kernel}"), |tally| {
                guest_tests(workspace, options, &plant(workspace, &programs)?, (&kernel, Some(module)), tally)
            });
        }
    }
    tally.conclude();
    println!();
    tally.problems.iter().for_each(|problem| println!("FAILED: {problem}"));
    println!("{} passed, {} failed", tally.passed, tally.failed);
    if tally.failed == 0 { Ok(()) } else { Err(Failed.into()) }
}

fn lint(workspace: &Workspace, tally: &mut Tally) {
    tally.step("rustfmt", |_| workspace.cargo().args(["fmt", "--all", "--check"]).run());
    // The probe's feature lints it for the host, which needs no eBPF toolchain.
    let clippy = ["clippy", "--locked", "--workspace", "--all-targets", "--features=cgflex-ebpf/probe"];
    tally.step("clippy", |_| workspace.cargo().args(clippy).args(["--", "-D", "warnings"]).run());
    // `--all-targets` leaves out a test target that has `test = false`.
    let guest = ["clippy", "--locked", "--workspace", "--test=guest", "--features=cgflex-ebpf/probe"];
    tally.step("clippy on the guest tests", |_| workspace.cargo().args(guest).args(["--", "-D", "warnings"]).run());
    let lean = ["clippy", "--locked", "--package=cgflex", "--no-default-features"];
    tally.step("clippy without Kubernetes", |_| workspace.cargo().args(lean).args(["--", "-D", "warnings"]).run());
    tally.step("the probe's stamp", |_| probe::check_fresh(&workspace.root));
}

fn unit_tests(workspace: &Workspace, options: &Options, tally: &mut Tally) -> Result<()> {
    let mut cargo = workspace.cargo();
    cargo
        .args(["test", "--locked", "--workspace", "--no-fail-fast", "--"])
        .args(options.filter.iter().flat_map(|it| it.split(',')));
    let status = cargo.follow(|line| {
        println!("{line}");
        tally.count(line);
    })?;
    ensure!(status.success(), "`cargo test` ended with {status}");
    Ok(())
}

fn kernels(options: &Options) -> Vec<(Kernel, Option<&'static str>)> {
    if !options.kernels.is_empty() {
        return options.kernels.iter().map(|kernel| (kernel.clone(), None)).collect();
    }
    // libtest cannot intersect two filters, so a limited kernel joins in only for its own modules.
    let wanted = |modules: &str| {
        options
            .filter
            .as_ref()
            .is_none_or(|filter| modules.split(',').any(|it| filter.starts_with(it.trim_end_matches(':'))))
    };
    let rows = MATRIX.into_iter().filter(|(_, modules)| modules.is_none_or(wanted));
    rows.map(|(series, module)| (Kernel::series(series), module)).collect()
}

fn own_programs(workspace: &Workspace, options: &Options) -> Result<Programs> {
    host::qemu(workspace, Arch::Amd64)?;
    // The image needs a static one, and a second build would take minutes.
    let agent = options.guest.agent.clone().map_or_else(|| workspace.static_agent(Arch::Amd64), Ok)?;
    let mut programs = workspace.harness(Arch::Amd64, &["--bin=workload", "--test=guest"])?;
    programs.insert("cgflex".to_owned(), agent);
    Ok(programs)
}

fn plain_tree(workspace: &Workspace, programs: &Programs) -> Result<Tree> {
    let tree = Tree::busybox(workspace, Arch::Amd64)?;
    for (name, package) in GUEST_PROGRAMS {
        tree.add_program(name, &host::guest_program(workspace, Arch::Amd64, name, package)?)?;
    }
    tree.add_program("tmux", &host::installed_program("tmux", "tmux")?)?;
    tree.copy(UTF8_LOCALE, UTF8_LOCALE.as_ref())?;
    programs.iter().try_for_each(|(name, file)| tree.add_program(name, file))?;
    Ok(tree)
}

fn debian_tree(workspace: &Workspace, programs: &Programs) -> Result<Tree> {
    let tree = Tree::debian(workspace)?;
    tree.add_program("guest", &programs["guest"])?;
    let old = host::package_tree(workspace, OLD_SYSTEMD_RELEASE, "systemd")?.join("lib/systemd");
    tree.copy("/usr/lib/systemd/systemd-247", &old.join("systemd"))?;
    tree.copy("/usr/lib/systemd/libsystemd-shared-247.so", &old.join("libsystemd-shared-247.so"))?;
    tree.copy("/cgflex.deb", &package::build(workspace, &programs["cgflex"])?)?;
    Ok(tree)
}

fn kubernetes_tree(workspace: &Workspace, programs: &Programs) -> Result<Tree> {
    let tree = Tree::kubernetes(workspace)?;
    tree.add_program("guest", &programs["guest"])?;
    tree.copy("/cgflex.tar", &package::image(workspace, Arch::Amd64)?)?;
    tree.copy("/cgflex.tgz", &package::chart(workspace)?)?;
    Ok(tree)
}

fn arm64_tests(workspace: &Workspace, options: &Options, tally: &mut Tally) -> Result<()> {
    let tree = Tree::busybox(workspace, Arch::Arm64)?;
    tree.add_program("cgflex", &workspace.static_agent(Arch::Arm64)?)?;
    let programs = workspace.harness(Arch::Arm64, &["--bin=workload", "--test=guest"])?;
    programs.iter().try_for_each(|(name, file)| tree.add_program(name, file))?;
    guest_tests(workspace, options, &tree, (&Kernel::series(DEBIAN_KERNEL), Some(ARM64_TESTS)), tally)
}

fn guest_tests(
    workspace: &Workspace,
    options: &Options,
    tree: &Tree,
    (kernel, module): (&Kernel, Option<&str>),
    tally: &mut Tally,
) -> Result<()> {
    let filter = options
        .filter
        .clone()
        .filter(|filter| Some(filter.as_str()) != module)
        .or(module.map(|module| if module.contains("::") { module.to_owned() } else { format!("{module}::") }));
    let mut command = vec!["guest", "--test-threads=1", "--color=never"];
    command.extend(options.no_capture.then_some("--nocapture"));
    command.extend(filter.iter().flat_map(|filter| filter.split(',')));
    let others = DEBIAN_MODULES.map(|(other, _)| (module != Some(other)).then(|| format!("{other}::")));
    command.extend(others.iter().flatten().flat_map(|other| ["--skip", other]));
    tree.set_command(&command)?;

    let before = tally.passed;
    // A slow machine needs 25 minutes for the whole suite. A hang shows far sooner, as silence.
    let (longest_silence, longest_run) = (Duration::from_secs(300), Duration::from_secs(2400));
    let clock = guest::Clock::Real(options.guest.accel);
    let guest = Guest { name: "tests", kernel, tree, clock, cpus: 2, longest_silence, longest_run };
    guest.run(workspace, |line| tally.count(line))?;
    // A filter may well be meant for unit tests alone.
    ensure!(tally.passed > before || options.filter.is_some(), "the guest ran no test");
    Ok(())
}

#[derive(Default)]
struct Tally {
    passed: u32,
    failed: u32,
    problems: Vec<String>,
}

impl Tally {
    /// A step that fails without a failed test to show for it counts as one failure.
    fn step<T>(&mut self, name: &str, step: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        say(format!("Step: {name}"));
        let (started, failed_before) = (Instant::now(), self.failed);
        let outcome = step(self);
        say(format!(
            "{name}: {} after {} s",
            if outcome.is_ok() { "ok" } else { "FAILED" },
            started.elapsed().as_secs()
        ));
        if let Err(error) = &outcome {
            self.failed = self.failed.max(failed_before + 1);
            self.problems.push(format!("{name}: {error:#}"));
        }
        outcome.ok()
    }

    /// Adds up libtest's summary lines. A test that was ignored did not pass.
    fn count(&mut self, line: &str) {
        let Some((_, summary)) = line.strip_prefix("test result: ").and_then(|rest| rest.split_once(". ")) else {
            return;
        };
        for (number, outcome) in summary.split("; ").filter_map(|part| part.split_once(' ')) {
            match (number.parse::<u32>(), outcome) {
                (Ok(number), "passed") => self.passed += number,
                (Ok(number), "failed") => self.failed += number,
                (Ok(number @ 1..), "ignored") => {
                    self.failed += number;
                    self.problems.push(format!("{number} ignored; mend or remove such tests"));
                }
                _ => {}
            }
        }
    }

    fn conclude(&mut self) {
        if self.passed + self.failed == 0 {
            self.failed = 1;
            self.problems.push("no test ran; check the filter".to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_tests_are_counted_once() {
        let mut tally = Tally::default();
        tally.count("test result: ok. 3 passed; 0 failed; 0 ignored; 0 measured; 9 filtered out; finished in 0.1s");
        tally.step("guest", |tally| -> Result<()> {
            tally.count("test result: FAILED. 4 passed; 2 failed; 0 ignored; 0 measured");
            anyhow::bail!("status 101")
        });
        assert_eq!((tally.passed, tally.failed), (7, 2));
    }

    #[test]
    fn a_broken_step_an_ignored_test_or_an_empty_run_fails() {
        let [mut broken, mut ignored, mut empty] = <[Tally; 3]>::default();
        broken.step("clippy", |_| -> Result<()> { anyhow::bail!("a warning") });
        ignored.count("test result: ok. 1 passed; 0 failed; 1 ignored; 0 measured");
        empty.count("test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured");
        for mut tally in [broken, ignored, empty] {
            tally.conclude();
            assert_eq!((tally.failed, tally.problems.len()), (1, 1));
        }
    }
}
