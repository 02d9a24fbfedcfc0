//! The commands that ask the agent, when there is none.

use std::net::TcpListener;

use crate::cgflex;

#[test]
fn they_say_so_and_how_to_start_one() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    for command in [&["status"][..], &["status", "--json"], &["top"], &["explain", "api"], &["recommend"]] {
        let outcome = cgflex(&[command, &["--address", &address]].concat());
        assert_eq!((outcome.code, outcome.stdout.as_str()), (1, ""), "{command:?}");
        assert!(outcome.stderr.contains(&format!("no agent is running at {address}")), "{}", outcome.stderr);
        assert!(outcome.stderr.contains("systemctl start cgflex"), "{}", outcome.stderr);
    }
}
