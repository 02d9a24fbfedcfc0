//! Lists and watches pods as kube-apiserver does, over plain HTTP on the loopback.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Instant,
};

use serde_json::{Value, json};

use super::Pod;

#[derive(Default)]
struct State {
    pods: BTreeMap<String, Value>,
    /// A resource version is a count of these.
    changes: Vec<Arc<str>>,
    /// A watch from an earlier version is told to list again.
    oldest_version: usize,
    requests: Vec<(Instant, String)>,
    events: Vec<Value>,
    is_away: bool,
    ends_watches: bool,
}

type Shared = Arc<(Mutex<State>, Condvar)>;

/// It serves for as long as the process lives.
pub struct MockApi {
    shared: Shared,
    kubeconfig: PathBuf,
}

impl MockApi {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("its address");
        let kubeconfig = std::env::temp_dir().join(format!("kubeconfig-{}", address.port()));
        // An empty list of authorities, since a guest has none of its own for the client to load.
        let cluster = json!({ "server": format!("http://{address}"), "certificate-authority-data": "Cg==" });
        let settings = json!({
            "clusters": [{ "name": "mock", "cluster": cluster }],
            "contexts": [{ "name": "mock", "context": { "cluster": "mock" } }],
            "current-context": "mock",
        });
        fs::write(&kubeconfig, settings.to_string()).expect("a writable scratch directory");
        let api = Self { shared: Shared::default(), kubeconfig };
        let shared = api.shared.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || answer(stream, &shared));
            }
        });
        api
    }

    pub fn kubeconfig(&self) -> &str {
        self.kubeconfig.to_str().expect("a path in UTF-8")
    }

    /// The part of a config that leads here.
    pub fn section(&self) -> String {
        format!("[kubernetes]\nnode = 'node-1'\nkubeconfig = '{}'\n", self.kubeconfig())
    }

    pub fn put(&self, pod: &Pod) {
        self.put_json(pod.json());
    }

    pub fn put_json(&self, mut pod: Value) {
        self.change(|state| {
            pod["metadata"]["resourceVersion"] = (state.changes.len() + 1).to_string().into();
            let is_new = state.pods.insert(pod["metadata"]["name"].to_string(), pod.clone()).is_none();
            let kind = if is_new { "ADDED" } else { "MODIFIED" };
            state.changes.push(format!("{{\"type\":\"{kind}\",\"object\":{pod}}}\n").into());
        });
    }

    /// Comes back with an empty cache of changes, and tells when.
    pub fn restart(&self) -> Instant {
        let now = Instant::now();
        self.change(|state| (state.is_away, state.oldest_version) = (false, state.changes.len()));
        now
    }

    pub fn end_watches_at_once(&self) {
        self.change(|state| state.ends_watches = true);
    }

    /// The Events that have been posted.
    pub fn events(&self) -> Vec<Value> {
        self.shared.0.lock().unwrap().events.clone()
    }

    /// While it is away it hangs up on everyone.
    pub fn set_away(&self, is_away: bool) {
        self.change(|state| state.is_away = is_away);
    }

    /// The first line of each so far.
    pub fn requests(&self) -> Vec<String> {
        self.timed_requests().into_iter().map(|(_, request)| request).collect()
    }

    pub fn timed_requests(&self) -> Vec<(Instant, String)> {
        self.shared.0.lock().unwrap().requests.clone()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }
}

fn answer(mut stream: TcpStream, shared: &Shared) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body = io::read_to_string(reader.take(length.unwrap_or(0)))?;
    let request = head.first().cloned().unwrap_or_default();
    let mut state = shared.0.lock().unwrap();
    state.requests.push((Instant::now(), request.clone()));
    if state.is_away {
        return Ok(());
    }
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n")?;
    if request.starts_with("POST") {
        state.events.push(body.parse()?);
        return stream.write_all(body.as_bytes());
    }
    if !request.contains("watch=true") {
        let metadata = json!({ "resourceVersion": state.changes.len().to_string() });
        let items = Vec::from_iter(state.pods.values());
        let list = json!({ "apiVersion": "v1", "kind": "PodList", "metadata": metadata, "items": items });
        drop(state);
        return stream.write_all(list.to_string().as_bytes());
    }
    let version = request.split(['?', '&', ' ']).find_map(|pair| pair.strip_prefix("resourceVersion=")?.parse().ok());
    let mut sent = version.unwrap_or(0);
    if sent < state.oldest_version {
        let status =
            json!({ "status": "Failure", "message": "too old resource version", "reason": "Expired", "code": 410 });
        return stream.write_all(format!("{}\n", json!({ "type": "ERROR", "object": status })).as_bytes());
    }
    while !state.is_away && !state.ends_watches {
        let Some(change) = state.changes.get(sent).cloned() else {
            state = shared.1.wait(state).unwrap();
            continue;
        };
        drop(state);
        stream.write_all(change.as_bytes())?;
        (sent, state) = (sent + 1, shared.0.lock().unwrap());
    }
    Ok(())
}
