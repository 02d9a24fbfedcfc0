//! A user with a delegated tree must cost the other cgroups nothing.

use std::{
    fs::{self, File},
    os::unix::fs::chown,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Instant,
};

use cgflex_tests::*;
use nix::{
    fcntl::{OFlag, openat},
    sys::stat::{Mode, mkdirat},
    unistd::{Uid, UnlinkatFlags, setfsuid, unlinkat},
};

const INSTALLED: &str = include_str!("../../agent/packaging/config.toml");
pub const USER: u32 = 1000;

pub fn delegated_tree() -> Cgroup {
    Cgroup::create("user.slice/user-1000.slice/user@1000.service")
}

pub fn delegate(tree: &Cgroup) {
    [".", "cgroup.procs"].iter().for_each(|file| chown(tree.directory().join(file), Some(USER), None).unwrap());
}

/// Within 2 s each, a new job gets its limit, and gets it back after someone has lifted it.
pub fn assert_served_promptly(path: &str) {
    let job = Cgroup::create(path);
    for what in ["limit", "repair"] {
        let start = Instant::now();
        job.wait_for("cpu.max", "50000 100000");
        println!("the {what} took {:?}", start.elapsed());
        assert!(start.elapsed() < seconds(2), "the {what} of {path} took {:?}", start.elapsed());
        job.write("cpu.max", "max");
    }
}

fn start_agent() -> Agent {
    let rules = rule("jobs/*", "cpu.limit = 0.5") + &rule("user.slice/**/storm-*", "cpu.weight = 50") + "[[group]]";
    Launch::new().config(&INSTALLED.replacen("\n[[group]]", &format!("\n{rules}"), 1)).env("RUST_LOG", "warn").start()
}

#[test]
fn five_hundred_nested_cgroups_with_long_names_stall_nothing() {
    let (tree, _anchor) = (delegated_tree(), Cgroup::create("jobs/anchor"));
    // Root in a container can do the same, in a tree that is not delegated.
    for user in [0, USER] {
        if user == USER {
            delegate(&tree);
        }
        let mut agent = start_agent();
        let (name, mut levels) =
            (format!("docker-{}.scope", "x".repeat(240)), vec![File::open(tree.directory()).unwrap()]);
        setfsuid(Uid::from_raw(user));
        for level in 0..500 {
            mkdirat(&levels[level], name.as_str(), Mode::from_bits_truncate(0o755)).unwrap();
            levels.push(openat(&levels[level], name.as_str(), OFlag::O_DIRECTORY, Mode::empty()).unwrap().into());
        }
        setfsuid(Uid::from_raw(0));
        assert_served_promptly("jobs/beside");
        agent.signal(Signal::SIGHUP);
        (0..3).for_each(|round| assert_served_promptly(&format!("jobs/reloaded-{round}")));
        levels.iter().rev().skip(1).for_each(|level| unlinkat(level, name.as_str(), UnlinkatFlags::RemoveDir).unwrap());
    }
}

#[test]
fn thousands_of_cgroups_at_the_end_of_a_long_path_stall_no_rescan() {
    let (tree, _anchor) = (delegated_tree(), Cgroup::create("jobs/anchor"));
    delegate(&tree);
    setfsuid(Uid::from_raw(USER));
    let end = (0..15).fold(tree.directory().to_owned(), |path, _| path.join("x".repeat(255)));
    let (end, name) =
        (fs::create_dir_all(&end).and_then(|()| File::open(end)).unwrap(), |index| format!("{index:0250}"));
    (0..5000).for_each(|index| mkdirat(&end, name(index).as_str(), Mode::from_bits_truncate(0o755)).unwrap());
    setfsuid(Uid::from_raw(0));
    let mut agent = start_agent();
    agent.signal(Signal::SIGHUP);
    (0..3).for_each(|round| assert_served_promptly(&format!("jobs/{round}")));
    (0..5000).for_each(|index| unlinkat(&end, name(index).as_str(), UnlinkatFlags::RemoveDir).unwrap());
}

#[test]
fn a_users_storm_of_cgroups_keeps_no_job_of_roots_waiting() {
    let (tree, _anchor, is_over) = (delegated_tree(), Cgroup::create("jobs/anchor"), AtomicBool::new(false));
    let agent = start_agent();
    // As systemd does, it is given away only after it has been made.
    delegate(&tree);
    let storm = || {
        setfsuid(Uid::from_raw(USER));
        let place = |index: usize| tree.directory().join(format!("storm-{index}"));
        let made = (0..).take_while(|_| !is_over.load(Relaxed)).inspect(|index| {
            fs::create_dir(place(*index)).unwrap();
            index.checked_sub(2500).into_iter().for_each(|old| fs::remove_dir(place(old)).unwrap());
            thread::sleep(millis(u64::from(*index > 2500) * 4));
        });
        println!("the storm made {} cgroups", made.count());
    };
    let measure = || {
        agent.wait_for_log("user 1000 has too many cgroups");
        for round in 0..7 {
            assert_served_promptly(&format!("jobs/{round}"));
            thread::sleep(seconds(2));
        }
    };
    thread::scope(|scope| {
        scope.spawn(storm);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(measure));
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
}
