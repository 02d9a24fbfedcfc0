//! The HTTP server under abuse.

use std::{
    fs,
    io::{ErrorKind, Read, Write},
    net::TcpStream,
};

use cgflex_tests::*;

#[test]
fn routes_methods_gzip_and_header_size() {
    require_guest();
    let agent = Agent::start(&rule("/", ""));
    let ask = |method, path, headers: &[&str]| http::request(agent.port(), method, path, headers);
    let codes =
        ["/healthz", "/readyz", "/api/v1/status", "/metrics?x=1", "/nothing"].map(|path| agent.get(path).status);
    assert_eq!(codes, [200, 200, 200, 200, 404]);
    assert_eq!(ask("POST", "/metrics", &[]).unwrap().status, 405);

    let packed = ask("GET", "/metrics", &["Accept-Encoding: gzip"]).unwrap();
    let mut text = String::new();
    flate2::read::GzDecoder::new(&packed.body[..]).read_to_string(&mut text).unwrap();
    assert_eq!((packed.header("content-encoding"), Metrics::parse(&text).value("probe_up", &[])), (Some("gzip"), 1.0));

    // The refusal can be lost in the reset that unread input causes.
    let padded = |bytes| ask("GET", "/metrics", &[&format!("X-Padding: {}", "x".repeat(bytes))]);
    match padded(100_000) {
        Ok(answer) => assert_eq!(answer.status, 431),
        Err(error) => assert!([ErrorKind::ConnectionReset, ErrorKind::BrokenPipe].contains(&error.kind()), "{error}"),
    }
    assert_eq!(padded(1000).unwrap().status, 200, "it should outlive the refusal");
}

#[test]
fn idle_and_slow_clients_block_neither_scrapes_nor_repairs() {
    let group = Cgroup::create("served");
    let agent = Agent::start(&rule("served", "cpu.limit = 0.5"));
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count();
    let before = descriptors();
    let idler = |_| {
        let mut stream = TcpStream::connect(("127.0.0.1", agent.port())).unwrap();
        _ = stream.write_all(b"GET /metrics HTTP/1.1\r\n");
        stream
    };
    let _idlers: Vec<_> = (0..200).map(idler).collect();
    assert_eq!(agent.metrics().value("enforced", &[]), 1.0);
    assert!(descriptors() <= before + 40);
    group.write("cpu.max", "max");
    group.wait_for("cpu.max", "50000 100000");
    eventually(PATIENCE, "idlers are dropped", || descriptors() <= before);
}
