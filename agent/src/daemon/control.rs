//! The Unix socket by which root gives orders. A request is one JSON value, and so is its reply.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use cgflex_core::{
    model::{CgroupPath, Problem},
    report::orders::Order,
    spec::Policy,
};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

pub const MOST_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Order(Order),
    InForce,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// What was done, and what keeps it from taking effect.
    Obeyed {
        lines: Vec<String>,
        problems: Vec<String>,
    },
    InForce {
        policy: Arc<Policy>,
        own_cgroup: Option<CgroupPath>,
        has_journal: bool,
    },
    Refused(Problem),
}

pub type Call = (Request, oneshot::Sender<Reply>);

pub fn socket_in(state_dir: &Path) -> PathBuf {
    state_dir.join("control.sock")
}

pub fn needs_root() -> Problem {
    Problem::new("only root may use the agent's control socket", "run the command with sudo")
}

pub struct Control {
    pub calls: mpsc::Receiver<Call>,
    sender: mpsc::Sender<Call>,
    /// The socket's inode, and the task that listens on it.
    listening: Option<(u64, JoinHandle<()>)>,
    has_warned: bool,
}

impl Control {
    pub fn new() -> Self {
        let (sender, calls) = mpsc::channel(1);
        Self { calls, sender, listening: None, has_warned: false }
    }

    /// Makes the socket if it is not there. Where agents share a `state_dir`, the one with the journal gets it.
    pub fn tend(&mut self, state_dir: &Path, has_journal: bool) {
        let socket = socket_in(state_dir);
        let is_ours = |(inode, _): &(u64, _)| socket.metadata().is_ok_and(|file| file.ino() == *inode);
        if self.listening.as_ref().is_some_and(is_ours) || (!has_journal && is_answered(&socket)) {
            return;
        }
        match bind(state_dir) {
            Ok((inode, listener)) => {
                let old = self.listening.replace((inode, tokio::spawn(accept(listener, self.sender.clone()))));
                old.into_iter().for_each(|(_, task)| task.abort());
            }
            Err(error) if !std::mem::replace(&mut self.has_warned, true) => log::warn!(
                "cannot listen on {} ({error}), so hold, pause and diff cannot reach this agent; run it as root, with a \
                 short and writable agent.state_dir",
                socket.display()
            ),
            Err(_) => {}
        }
    }
}

/// It never blocks, since the agent at the other end may be stuck.
fn is_answered(socket: &Path) -> bool {
    use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};
    let connect = || {
        let client = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_NONBLOCK, None)?;
        socket::connect(std::os::fd::AsRawFd::as_raw_fd(&client), &UnixAddr::new(socket)?)
    };
    connect().map_err(io::Error::from).err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock)
}

/// The socket gets its name only once its mode is right.
fn bind(state_dir: &Path) -> io::Result<(u64, UnixListener)> {
    let draft = state_dir.join("control.new");
    fs::create_dir_all(state_dir)?;
    _ = fs::remove_file(&draft);
    let listener = UnixListener::bind(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    let inode = draft.metadata()?.ino();
    fs::rename(draft, socket_in(state_dir)).map(|()| (inode, listener))
}

async fn accept(listener: UnixListener, calls: mpsc::Sender<Call>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = tokio::spawn(tokio::time::timeout(CONNECTION_TIME, converse(stream, calls.clone()))),
            // Most likely out of descriptors, which trying again at once would not mend.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(mut stream: UnixStream, calls: mpsc::Sender<Call>) -> anyhow::Result<()> {
    let (caller, mut bytes) = (stream.peer_cred()?.uid(), Vec::new());
    (&mut stream).take(MOST_REQUEST_BYTES as u64).read_to_end(&mut bytes).await?;
    let reply = match serde_json::from_slice(&bytes) {
        _ if ![0, geteuid().as_raw()].contains(&caller) => Reply::Refused(needs_root()),
        Err(error) => {
            let remedy = "use the cgflex of the agent's own version, or restart the agent";
            Reply::Refused(Problem::new(format!("the agent cannot read the request ({error})"), remedy))
        }
        Ok(request) => {
            let (answer, answered) = oneshot::channel();
            _ = calls.send((request, answer)).await;
            answered.await?
        }
    };
    Ok(stream.write_all(&serde_json::to_vec(&reply)?).await?)
}
