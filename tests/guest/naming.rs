//! Containers whose runtime is absent, forgetful or stuck, and cgroups that only look like them.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, Mutex},
    thread,
};

use cgflex_tests::*;

use crate::tenants::{assert_served_promptly, delegate, delegated_tree};

const SOCKET: &str = "/run/docker.sock";

#[derive(Clone, Copy)]
enum Answer {
    Name(&'static str),
    Status(u16),
    Never,
}

/// Stands in for Docker. It answers by the first digit of a container's id, and with 404 for any other.
struct Docker(Arc<Mutex<BTreeMap<char, Answer>>>);

impl Docker {
    fn start(answers: &[(char, Answer)]) -> Self {
        require_guest();
        let (listener, answers) =
            (UnixListener::bind(SOCKET).unwrap(), Arc::new(Mutex::new(BTreeMap::from_iter(answers.to_vec()))));
        let (known, mut hung) = (answers.clone(), Vec::new());
        let mut serve = move |mut stream: UnixStream| {
            let head = Vec::from_iter(
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let digit = head.first()?.strip_prefix("GET /containers/")?.chars().next()?;
            let (status, body) = match known.lock().unwrap().get(&digit).copied().unwrap_or(Answer::Status(404)) {
                Answer::Name(name) => (200, format!(r#"{{"Name": "/{name}", "Config": {{}}}}"#)),
                Answer::Status(status) => (status, String::new()),
                Answer::Never => {
                    hung.push(stream);
                    return None;
                }
            };
            write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok()
        };
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(stream)));
        Self(answers)
    }

    fn answer(&self, digit: char, answer: Answer) {
        self.0.lock().unwrap().insert(digit, answer);
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        _ = fs::remove_file(SOCKET);
    }
}

fn scope(digit: char) -> String {
    format!("docker-{}.scope", digit.to_string().repeat(64))
}

fn container(digit: char) -> Cgroup {
    Cgroup::create(&format!("system.slice/{}", scope(digit)))
}

fn by_name(name: &str, keys: &str) -> String {
    format!("[[group]]\nname = 'named'\ncontainer.name = '{name}'\n{keys}\n")
}

#[test]
fn a_runtime_that_forgets_a_container_or_goes_away_lifts_none_of_its_limits() {
    let (docker, db) = (Docker::start(&[('a', Answer::Name("db"))]), container('a'));
    let mut agent = Agent::start(&by_name("db", "cpu.limit = 0.5"));
    db.wait_for("cpu.max", "50000 100000");
    docker.answer('a', Answer::Status(404));
    agent.signal(Signal::SIGHUP);
    holds_for(seconds(5), "the limit outlasts a reload", || db.quota() == 0.5);
    drop(docker);
    agent.restart();
    holds_for(seconds(5), "and a crash", || db.quota() == 0.5);
}

#[test]
fn lookups_that_hang_or_fail_delay_no_other_container() {
    let answers = [('a', Answer::Never), ('b', Answer::Status(500)), ('c', Answer::Name("web"))];
    let (docker, stuck) = (Docker::start(&answers), ['a', 'b', 'd'].map(container));
    let _agent = Agent::start(&by_name("*", "cpu.limit = 0.5"));
    for _ in 0..3 {
        assert_served_promptly(&format!("system.slice/{}", scope('c')));
        thread::sleep(seconds(1));
    }
    ['b', 'd'].into_iter().for_each(|digit| docker.answer(digit, Answer::Name("late")));
    stuck[1..].iter().for_each(|late| late.wait_for("cpu.max", "50000 100000"));
}

#[test]
fn a_rule_for_any_name_shadows_none_where_no_runtime_can_know_the_container() {
    let (tree, plain) = (delegated_tree(), container('a'));
    delegate(&tree);
    let rootless = Cgroup::create(&format!("{}/{}", tree.path(), scope('b')));
    let _agent = Agent::start(&(by_name("*", "cpu.limit = 0.9") + &rule("**/docker-*.scope", "cpu.limit = 0.5")));
    [&rootless, &plain].iter().for_each(|group| group.wait_for("cpu.max", "50000 100000"));
    let _docker = Docker::start(&[('a', Answer::Name("web"))]);
    plain.wait_for("cpu.max", "90000 100000");
}

#[test]
fn a_cgroup_that_a_user_or_a_container_names_after_the_database_gets_nothing_of_its_rule() {
    let (_docker, db, tree, other) =
        (Docker::start(&[('a', Answer::Name("db"))]), container('a'), delegated_tree(), container('b'));
    delegate(&tree);
    let impostors = [&tree, &other].map(|parent| Cgroup::create(&format!("{}/{}", parent.path(), scope('a'))));
    let agent = Agent::start(&(by_name("db", "protect = true\ncpu.weight = 900") + &rule("**/docker-*.scope", "")));
    agent.wait_for_metric("cgroup_info", &[("cgroup", db.path()), ("name", "db")], |_| true);
    holds_for(seconds(2), "only the real one has the rule", || {
        agent.metrics().value("group_matches", &[("group", "named")]) == 1.0
            && impostors.iter().all(|it| it.weight() == 100)
    });
    assert_eq!(agent.metrics().all("cgroup_info", &[("name", "db")]).len(), 1);
}

#[test]
fn a_misspelt_name_gets_a_warning_with_the_name_that_is_meant() {
    let (_docker, _db) = (Docker::start(&[('a', Answer::Name("postgres"))]), container('a'));
    let _units = ["system.slice/web.service", "system.slice/billing.service"].map(Cgroup::create);
    let paths = "[[group]]\nname = 'paths'\ncgroup = ['system.slice/*.service', 'system.slice/wbe.service']\n\
                 exclude = 'system.slice/billing'\ncpu.limit = 1\n";
    let agent = Agent::start(&(by_name("postgers", "cpu.limit = 1") + paths));
    let outcome = agent.command("diff");
    for meant in ["postgres", "/system.slice/web.service", "/system.slice/billing.service"] {
        let guess = format!("did you mean {meant:?}?");
        agent.wait_for_log(&guess);
        assert!(outcome.stdout.contains(&guess) || outcome.stderr.contains(&guess), "{outcome:?}");
    }
}

#[test]
fn no_suggestion_goes_by_an_id_or_offers_a_daemon() {
    let (_docker, web, hog) =
        (Docker::start(&[('a', Answer::Name("web"))]), container('a'), Cgroup::create("system.slice/hog"));
    let _init = Cgroup::create("init.scope");
    let agent = Agent::start(&rule("**", ""));
    let _service = web.spawn(Load::poisson(0.4, seconds(60)));
    thread::sleep(seconds(2));
    let _hog = hog.spawn(Load::Spin { threads: 8 });
    crate::explain::assert_explains(&agent, "web", &["For a rule with container.name = \"web\", set protect = true."]);
    for name in ["session-3.scope", "inti.scope", "something"] {
        assert!(!agent.command(&format!("hold {name} --cpu 0.1")).stderr.contains("did you mean"), "{name}");
    }
}
