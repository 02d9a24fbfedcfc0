//! `cgflex report`, against a real Prometheus.

use std::{fs, process::Command, thread::sleep, time::Instant};

use cgflex_tests::{
    fleet::{DELAYED_SHARE, Fleet, GAINED_SHARE, MEAN_CORES, THROTTLED_SHARES},
    pods::{MockApi, Pod},
    *,
};
use serde_json::Value;

use crate::{
    compatibility::Docker,
    fleet::{ELASTIC, outgrow_its_limit, start_pod},
};

const HOSTILE: &str = "a\"}\x1b[2J{{.}}$1|\\x2d.service";

#[track_caller]
fn json(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).expect(&outcome.stderr)
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    assert!(found.as_f64().is_some_and(|it| (it / expected - 1.0).abs() <= tolerance), "{found} is not {expected}");
}

#[test]
fn it_tells_what_real_agents_lent_and_saw() {
    let (api, _docker) = (MockApi::start(), Docker::start());
    let replica = |name| {
        let pod = Pod::new(name, 0.01, Some(0.2));
        start_pod(&api, Pod { deployment: Some("web".into()), memory: Some((MIB, 64 * MIB)), ..pod })
    };
    let (first, leaky) = (replica("web-1"), start_pod(&api, Pod::new("leaky", 0.1, None)));
    let [limited, db, backup, _hostile] = ["limited.service", "db.service", "backup.service", HOSTILE]
        .map(|name| Cgroup::create(&format!("system.slice/{name}")));
    limited.set_quota(0.1);
    db.write("cpu.weight", 1);
    // As on two hosts: a node whose rule comes later, and a plain host in a dry run.
    let of_node = format!("agent.metrics = 'lean'\n{}", api.section());
    let mut node = Agent::start(&format!("group = []\n{of_node}"));
    let of_host = rule("system.slice/limited.service", "cpu.request = 'inherit'; cpu.relax = 5")
        + &["system.slice", "system.slice/*", "docker/*"].map(|pattern| rule(pattern, "")).concat();
    let host = Launch::new().config(&of_host).arg("--dry-run").start();
    let prometheus = Prometheus::scraping_every(2, &[node.port(), host.port()], "groups: []");
    let pulse = || Load::Pulse { threads: 1, on: millis(400), off: millis(600) };
    let loads =
        [first.containers[0].spawn(pulse()), limited.spawn(pulse()), db.spawn(Load::poisson(0.1, seconds(200)))];
    prometheus.wait_for("count(count_over_time(cgflex_probe_up[1m]) >= 2) == 2");
    sleep(seconds(24));

    let began = Instant::now();
    node.reload(&(of_node + ELASTIC));
    let _killed = outgrow_its_limit(&leaky.containers[0]);
    sleep(seconds(10));
    let [of_first, _of_limited, _of_db] = loads;
    drop((of_first, first));
    let second = replica("web-2");
    let _of_second = second.containers[0].spawn(pulse());
    sleep(seconds(10));
    let hog = backup.spawn(Load::Spin { threads: 4 });
    sleep(seconds(12));
    drop(hog);
    let end = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    let (url, range) = (prometheus.url(), format!("{}s", began.elapsed().as_secs()));
    let ask = |more: &[&str]| cgflex(&[&["report", "--prometheus", &url, "--end", &end], more].concat());

    let (page, report) = (ask(&["--range", &range]).stdout, json(ask(&["--range", &range, "--json"])));
    println!("{page}");
    let workloads = report["workloads"].as_array().unwrap();
    let names = Vec::from_iter(workloads.iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!(names, ["shop/db", "cache", HOSTILE, "backup.service", "db.service", "limited.service", "web", "leaky"]);
    let [.., db, limited, web, leaky] = &workloads[..] else { unreachable!() };
    let figure = |of: &Value, field: &str| of[field].as_f64().unwrap_or_else(|| panic!("no {field} in {of}"));
    assert!(report["nodes"] == 2 && report["dry_run_nodes"] == 1, "{report}");

    // It wants 0.4 cores, of which 0.2 are above its limit. The hog and the scrapes' gaps take some of that.
    assert!((0.5..=1.0).contains(&(figure(web, "gained_seconds") / (0.2 * figure(&report, "range_seconds")))), "{web}");
    assert!(figure(web, "waiting_before") > 3.0 * figure(web, "waiting"), "{web}");
    assert_near(&web["replicas"], 1.0, 0.2);
    assert!(web["kind"] == "Deployment" && web["declared"]["cpu_limit_cores"] == 0.2, "{web}");
    assert_near(&web["advised"]["cpu_request_cores"], 1.1 * 0.4, 0.2);
    assert_eq!(web["advised"]["memory_limit_bytes"], 64 * MIB);

    assert_eq!(figure(limited, "gained_seconds"), 0.0, "a dry run lends nothing");
    assert_eq!(limited["declared"]["cpu_limit_cores"], 0.1, "the limit that is really in force");
    let needless_share = figure(limited, "throttled_needlessly_seconds") / figure(limited, "throttled_seconds");
    assert!(figure(limited, "waiting") > 1.0 && (0.5..0.95).contains(&needless_share), "{limited}");
    assert!(limited["attention"].as_array().unwrap().iter().any(|it| it["cause"] == "own"), "{limited}");
    assert_eq!(db["attention"][0]["culprits"][0]["name"], "backup.service (unit)", "{db}");
    assert!(leaky["attention"][0]["is_oom_kill"] == true && leaky["attention"][0]["cause"] == "own", "{leaky}");

    assert!(page.contains("shop/web/main (Deployment)") && page.contains("a\"}\\u{1b}[2J") && !page.contains('\x1b'));
    let week = ask(&[]).stdout;
    assert!(week.contains("has data for only") && week.contains("The range before has nothing"), "{week}");
}

const SMALL: Fleet =
    Fleet { nodes: 4, pods_on_a_node: 3, scrape_seconds: 300, range_seconds: 86_400, end_seconds: 1_700_000_000 };

fn report_with_at_most(samples: u32) -> Outcome {
    let prometheus = Prometheus::start("", &[&Fleet::FLAGS[..], &[&format!("--query.max-samples={samples}")]].concat());
    SMALL.write_to(&prometheus);
    let outcome = cgflex(&Vec::from_iter(SMALL.arguments(&prometheus.url()).iter().map(String::as_str)));
    let metrics = Metrics::parse(http::get(prometheus.port(), "/metrics").unwrap().text());
    assert!(metrics.value("prometheus_http_requests_total", &[("code", "422")]) > 0.0, "no query was too large");
    outcome
}

#[test]
fn it_splits_what_prometheus_refuses_and_still_adds_up() {
    let report = json(report_with_at_most(1600));
    let (totals, first) = (&report["totals"], &report["workloads"][0]);
    let used = (SMALL.nodes * 5) as f64 * MEAN_CORES * SMALL.range_seconds as f64;
    assert_near(&totals["used_seconds"], used, 0.02);
    assert_near(&totals["gained_seconds"], GAINED_SHARE * used, 0.02);
    assert_near(&totals["waiting_before"], THROTTLED_SHARES[0] + DELAYED_SHARE, 0.02);
    assert_near(&totals["waiting"], THROTTLED_SHARES[1] + DELAYED_SHARE, 0.02);
    assert_near(&first["replicas"], SMALL.nodes as f64, 0.02);
    assert_eq!(first["attention"][0]["culprits"][0]["name"], "team-0/app-1/main (Deployment)");

    let refused = report_with_at_most(100);
    assert!(refused.code == Some(1) && refused.stderr.contains("give a shorter --range"), "{refused:?}");
}

#[test]
fn it_reaches_a_prometheus_behind_tls_a_password_and_a_prefix() {
    require_guest();
    let (directory, issued) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    // That is bcrypt's hash of the password in the URL below.
    let web = "tls_server_config: {cert_file: cert, key_file: key}\n\
               basic_auth_users: {sre: $2b$04$abcdefghijklmnopqrstuuZ5DJYZJfRWYXI9KJve4MeY3EpZwGcfK}";
    for (name, text) in [("cert", issued.cert.pem()), ("key", issued.signing_key.serialize_pem()), ("web", web.into())]
    {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let agent = Agent::start(&rule("service", "create = true"));
    let config = format!(
        "scrape_configs: [{{job_name: a, scrape_interval: 1s, static_configs: [{{targets: ['127.0.0.1:{}']}}]}}]",
        agent.port()
    );
    let flags = [&format!("--web.config.file={}/web", directory.path().display()), "--web.route-prefix=/metrics/"];
    let prometheus = Prometheus::spawn(&config, "groups: []", &flags);
    let ask = |password: &str, trusted: &str| {
        let url = format!("https://sre:{password}@127.0.0.1:{}/metrics/", prometheus.port());
        let mut command = Command::new("cgflex");
        command.args(["report", "--range=1m", "--prometheus", &url]).env("RUST_LOG", "trace");
        let output = command.env("SSL_CERT_FILE", directory.path().join(trusted)).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(![password, "p@ss", "c3Jl"].iter().any(|secret| said.contains(secret)), "{said}");
        said
    };
    let right = "p%40ss%2Fw%3Ard";
    let mut said = String::new();
    let has_report = within(seconds(90), || {
        sleep(seconds(1));
        said = ask(right, "cert");
        said.contains("1 workload on 1 node")
    });
    assert!(has_report, "{said}");
    for (said, remedy) in [(ask("hunter2", "cert"), "check the password"), (ask(right, "key"), "SSL_CERT_FILE")] {
        assert!(said.contains(remedy), "{said}");
    }
}
