//! Just enough HTTP to ask a server on loopback.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    time::Duration,
};

const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a body in UTF-8")
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {}", self.text()))
    }
}

pub fn get(port: u16, path: &str) -> io::Result<Response> {
    request(port, "GET", path, &[])
}

/// Each of `headers` is a whole line, like `Accept: text/plain`.
pub fn request(port: u16, method: &str, path: &str, headers: &[&str]) -> io::Result<Response> {
    send(port, method, path, headers, &[])
}

pub fn send(port: u16, method: &str, path: &str, headers: &[&str], body: &[u8]) -> io::Result<Response> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let length = (!body.is_empty()).then(|| format!("Content-Length: {}\r\n", body.len()));
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).chain(length).collect();
    // In HTTP/1.0 the body is never chunked, and ends with the connection.
    stream.write_all(format!("{method} {path} HTTP/1.0\r\nHost: localhost:{port}\r\n{headers}\r\n").as_bytes())?;
    stream.write_all(body)?;
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;
    parse(bytes).ok_or_else(|| io::Error::other("the answer is not HTTP"))
}

/// A loopback port that nothing listens on just now.
pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr()).expect("a free port").port()
}

fn parse(mut bytes: Vec<u8>) -> Option<Response> {
    let body = bytes.split_off(bytes.windows(4).position(|window| window == b"\r\n\r\n")? + 4);
    let head = String::from_utf8(bytes).ok()?;
    Some(Response { status: head.split(' ').nth(1)?.parse().ok()?, head, body })
}
