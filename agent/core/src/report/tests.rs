//! Whose side the words take.

use std::sync::Arc;

use super::{
    status::{CgroupStatus, Culprit, Hunger, Status},
    *,
};
use crate::{model::CgroupPath, spec::config::Mode};

fn service(path: &str, culprit: &str, wait: f64) -> CgroupStatus {
    let mut it = CgroupStatus { group: "all".into(), ..CgroupStatus::new(CgroupPath::new(path)) };
    (it.recent.cpu_cores, it.recent.neighbour_wait, it.recent.contention_wait) = (0.5, wait, wait);
    it.recent.delayed_by = vec![Culprit { cgroup: CgroupPath::new(culprit), wait }];
    (it.cpu.hungry, it.runqueue_wait) = (Some(false), Some(Default::default()));
    it
}

fn hog(path: &str, culprit: &str) -> CgroupStatus {
    let mut it = service(path, culprit, 30.0);
    (it.cpu.hungry, it.cpu.hungry_because) = (Some(true), Some(Hunger::NeverSleeps));
    it
}

fn elastic(mut it: CgroupStatus) -> CgroupStatus {
    it.mode = Some(Mode::Elastic);
    (it.cpu.request_cores, it.cpu.quota_cores, it.cpu.limit_cores) = (Some(0.2), Some(0.5), Some(4.0));
    it
}

fn throttled(mut it: CgroupStatus, reason: Option<&str>) -> CgroupStatus {
    (it.recent.throttled_wait, it.recent.throttled_by_own_quota) = (50.0, true);
    it.recent.throttled_for = reason.map(str::to_owned);
    it
}

fn host(cgroups: impl IntoIterator<Item = CgroupStatus>) -> Status {
    let mut status = Status { cgroups: cgroups.into_iter().map(Arc::new).collect(), ..Status::default() };
    status.cgroups.sort_by(|first, second| first.cgroup.cmp(&second.cgroup));
    (status.host.allocation.cpu_capacity_cores, status.host.allocation.cpu_free_cores) = (8.0, 6.0);
    status
}

/// What `explain` says under "Now", and under "What to change".
fn said(status: &Status, path: &str) -> (String, String) {
    let lines = explain(status, status.at(&CgroupPath::new(path)).unwrap());
    let section = |heading: &str| {
        let body = lines.iter().skip_while(|line| *line != heading).skip(1).take_while(|line| !line.is_empty());
        body.map(|line| line.trim()).collect::<Vec<_>>().join(" ")
    };
    (section("Now"), section("What to change"))
}

/// A hog and a database that wait behind each other, each in a slice.
fn two_slices(bomb: CgroupStatus, dbs_wait: f64) -> Status {
    let parents = [service("user", "system/db", 30.0), service("system", "user/bomb", dbs_wait)];
    host(parents.into_iter().chain([bomb, service("system/db", "user/bomb", dbs_wait)]))
}

#[test]
fn a_hog_is_never_told_to_claim_more_whatever_holds_it_back() {
    let plain = hog("user/bomb", "system/db");
    let mut demoted = elastic(plain.clone());
    (demoted.cpu.demoted_for, demoted.cpu.weight) = (Some("debt".into()), Some(0));
    let mut stalled = plain.clone();
    stalled.recent.memory_wait = 40.0;
    let reasons = [None, Some("harm"), Some("request"), Some("credit_spent")];
    let cut = reasons.map(|reason| throttled(demoted.clone(), reason));
    for (bomb, dbs_wait) in
        [plain, demoted, stalled].into_iter().chain(cut).flat_map(|it| [(it.clone(), 0.0), (it, 0.3)])
    {
        let status = two_slices(bomb, dbs_wait);
        for (_, advice) in ["user/bomb", "user"].map(|path| said(&status, path)) {
            let claims = ["cpu.weight", ".request", "cpu.priority", "/user/bomb, set protect", "For /user,"];
            assert!(!claims.iter().any(|claim| advice.contains(claim)), "{advice}");
        }
    }
}

#[test]
fn a_hog_that_hurts_nobody_gives_way_and_gets_no_advice() {
    let mut bomb = hog("user/bomb", "system/db");
    (bomb.cpu.demoted_for, bomb.cpu.weight) = (Some("debt".into()), Some(0));
    let status = two_slices(bomb, 0.001);
    let (now, advice) = said(&status, "user/bomb");
    assert!(now.contains("It is hungry: its threads never sleep. No service waits much behind it."), "{now}");
    assert!(now.contains("It gives way because it is hungry: it is in the idle class."), "{now}");
    assert!(!now.contains("held back") && !now.contains("debt") && advice.starts_with("Nothing"), "{now} {advice}");
    assert!(said(&status, "user").0.contains("/user/bomb is hungry"));
    let briefs = status.cgroups.iter().map(|it| Cause::of(&status, it).brief());
    assert_eq!(Vec::from_iter(briefs), ["-", "-", "gives way", "gives way"]);
}

#[test]
fn both_sides_are_told_to_protect_the_service() {
    let status = two_slices(hog("user/bomb", "system/db"), 0.3);
    let [(of_db, for_db), (of_bomb, for_bomb)] = ["system/db", "user/bomb"].map(|path| said(&status, path));
    assert!(of_db.contains("held back by a hungry neighbour, /user/bomb:"), "{of_db}");
    assert!(of_bomb.contains("It makes /system/db wait 300 ms each second."), "its slice is not named too: {of_bomb}");
    assert!(for_db.starts_with("Add protect = true") && !for_db.contains("manage_parents"), "{for_db}");
    assert!([for_db, for_bomb].iter().all(|advice| advice.ends_with("For /system/db, set protect = true.")));
    let order = find(&status, "all").unwrap().cgroups.into_iter().map(|it| it.cgroup.as_str());
    assert_eq!(Vec::from_iter(order), ["/system", "/system/db", "/user", "/user/bomb"]);
}

#[test]
fn parents_are_offered_only_where_managing_them_would_help() {
    let offers = |hogs_path: &str, manages_parents| {
        let mut status = host([elastic(hog(hogs_path, "system/db")), service("system/db", hogs_path, 0.3)]);
        status.host.manage_parents = manages_parents;
        said(&status, "system/db").1.contains("host.manage_parents = true")
    };
    assert!(offers("user/bomb", false));
    assert!(!offers("user/bomb", true) && !offers("system/bomb", false) && !offers("kubepods/pod1/bomb", false));
}

#[test]
fn a_protected_service_is_not_told_to_protect_itself() {
    let db = CgroupStatus { protected: true, ..service("db", "bomb", 0.3) };
    let (now, advice) = said(&host([db, elastic(hog("bomb", "db"))]), "db");
    assert!(now.contains("It is protected"), "{now}");
    assert!(!advice.contains("protect = true") && advice.contains("cpu.request of /bomb"), "{advice}");
}

#[test]
fn services_share_by_weight_and_a_suggested_figure_is_called_a_guess() {
    let (_, advice) = said(&host([service("a/api", "b/db", 0.3), service("b/db", "a/api", 0.0)]), "a/api");
    assert!(advice.contains("Those that count are of /a and of /b"), "{advice}");
    assert!(advice.contains("a guess") && advice.ends_with("For /a, set cpu.weight = 1000."), "{advice}");
}

#[test]
fn a_recalled_service_is_still_told_to_raise_its_request() {
    let (_, advice) = said(&host([throttled(elastic(service("api", "db", 0.0)), Some("harm"))]), "api");
    assert!(advice.ends_with("For /api, set cpu.request = 4."), "{advice}");
}
