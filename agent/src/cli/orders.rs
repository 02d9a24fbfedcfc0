//! `cgflex hold`, `pause` and `resume`, and the way to the agent's control socket.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use cgflex_core::{
    model::{Problem, parse_time, printable},
    report::orders::Order,
};

use crate::daemon::control::{MOST_REQUEST_BYTES, Reply, Request, needs_root, socket_in};

const TIMEOUT: Duration = Duration::from_secs(15);

pub fn parse_span(text: &str) -> Result<Duration, Problem> {
    let too_short = || Problem::new("it is under a second", "give a time like 10m, or leave --for out for no end");
    Some(parse_time(text)?).filter(|span| span.as_secs() > 0).ok_or_else(too_short)
}

/// `None` if no agent listens there.
pub fn call(state_dir: &Path, request: &Request) -> Result<Option<Reply>> {
    let (socket, request) = (socket_in(state_dir), serde_json::to_vec(request)?);
    ensure!(request.len() <= MOST_REQUEST_BYTES, "the name is longer than any cgroup's; `cgflex status` lists them");
    let mut stream = match UnixStream::connect(&socket) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => return Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(needs_root()),
        stream => stream.with_context(|| format!("cannot reach {}; check agent.state_dir", socket.display()))?,
    };
    let mut converse = || -> io::Result<Reply> {
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(&request)?;
        stream.shutdown(Shutdown::Write)?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply)?;
        Ok(serde_json::from_slice(&reply)?)
    };
    match converse() {
        Err(error) => bail!("the agent did not answer ({error}); see `cgflex status` for what is in force"),
        Ok(Reply::Refused(problem)) => bail!(problem),
        Ok(reply) => Ok(Some(reply)),
    }
}

pub fn run(state_dir: &Path, order: Order) -> Result<()> {
    let Some(Reply::Obeyed { lines, problems }) = call(state_dir, &Request::Order(order))? else {
        let cause = format!("no agent takes orders at {}", socket_in(state_dir).display());
        bail!(Problem::new(cause, "start one that is not in a dry run, or give its --config"));
    };
    let printed = lines.iter().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)));
    ensure!(problems.is_empty(), "the order stands, but is not yet in force: {}", problems.join(". "));
    Ok(printed?)
}
