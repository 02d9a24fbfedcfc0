//! A backend and its caller, over loopback TCP. A call is one byte, and so is its answer.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    thread,
    time::Duration,
};

use anyhow::Result;
use cgflex_tests::{PATIENCE, eventually};

use crate::{burn, service};

/// Each connection gets a thread.
pub fn answer(port: u16, work: Duration, spinners: usize) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    for _ in 0..spinners {
        thread::spawn(|| burn::forever());
    }
    loop {
        let (mut caller, _) = listener.accept()?;
        thread::spawn(move || {
            while caller.read_exact(&mut [0]).is_ok() {
                burn::cpu_time(work);
                _ = caller.write_all(&[0]);
            }
        });
    }
}

/// Each thread has a connection, and arrivals count from when all are made.
pub fn latencies(threads: usize, work: Duration, arrivals: &[f64], port: u16) -> Vec<f64> {
    let mut connections = Vec::new();
    for _ in 0..threads {
        let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map(|it| connections.push(it)).is_ok();
        eventually(PATIENCE, "the backend listens", connect);
    }
    service::serve(threads, arrivals, |number| {
        burn::cpu_time(work);
        let mut backend = &connections[number];
        backend.write_all(&[0]).and_then(|()| backend.read_exact(&mut [0])).expect("a living backend");
    })
}
