//! What `cgflex report` sends, and what it says of a server that gives it no series.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::Command,
    sync::mpsc,
    thread,
};

const SECRET: &str = "s3cr3t";
const NOTHING: &str = r#"{"status":"success","data":{"resultType":"vector","result":[]}}"#;

/// Gives its address, and the head of each request.
fn answering(status: &'static str, body: &'static str) -> (String, mpsc::Receiver<String>) {
    let (listener, (sender, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head = Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            reader.read_exact(&mut vec![0; length.unwrap()]).unwrap();
            _ = sender.send(head.join("\n"));
            write!(stream, "HTTP/1.0 {status}\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    (address, heads)
}

/// Its last line, with everything logged.
#[track_caller]
fn failure(url: &str, token: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cgflex"));
    command.args(["report", "--prometheus", url]).env_clear();
    let output = command.env("CGFLEX_PROMETHEUS_TOKEN", token).env("RUST_LOG", "trace").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && !said.contains(SECRET) && !said.contains('\x1b'), "{said}");
    said.lines().last().unwrap().to_owned()
}

#[test]
fn a_token_a_prefix_and_parameters_are_sent_and_never_shown() {
    let (address, heads) = answering("200 OK", NOTHING);
    let said = failure(&format!("http://{address}/a/b/?key={SECRET}"), &format!("{SECRET}\n"));
    assert!(said.contains("no series from cgflex in those 7.0 days; check that it scrapes"), "{said}");
    let head = heads.recv().unwrap();
    assert!(head.starts_with("POST /a/b/api/v1/query?key=s3cr3t ") && head.contains("Bearer s3cr3t"), "{head}");
}

#[test]
fn each_wrong_answer_has_its_remedy() {
    let cases = [
        ("401 Unauthorized", "", "a bearer token in CGFLEX_PROMETHEUS_TOKEN"),
        ("404 Not Found", SECRET, "with any path prefix"),
        ("200 OK", "<html>", "give the URL of a Prometheus"),
        ("302 Found", "", "a login page"),
        ("503 Service Unavailable", "", "try again"),
        ("503 Service Unavailable", r#"{"error":"query timed out \u001b[2J"}"#, "give a shorter --range"),
    ];
    for (status, body, remedy) in cases {
        let said = failure(&format!("http://{}", answering(status, body).0), "");
        assert!(said.contains(remedy), "{status}: {said}");
    }
}

#[test]
fn a_wrong_url_is_refused_without_showing_its_password() {
    let (address, heads) = answering("200 OK", NOTHING);
    let cases = [
        (format!("me:{SECRET}@{address}"), "", "not an http or https URL"),
        (format!("http://{address}/{SECRET}@{address}"), "", "percent-encode the password"),
        (format!("http://me:{SECRET}@{address}"), SECRET, "keep one"),
        (format!("http://{address}"), "s3cr3t\x07", "give the token alone"),
    ];
    for (url, token, remedy) in cases {
        let said = failure(&url, token);
        assert!(said.contains(remedy), "{url}: {said}");
    }
    assert!(heads.try_recv().is_err());
}
