//! Lists and watches pods as kube-apiserver does, over plain HTTP on the loopback.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Condvar, Mutex},
    thread,
};

use serde_json::{Value, json};

use super::Pod;

#[derive(Default)]
struct State {
    pods: BTreeMap<String, Value>,
    /// A resource version is a count of these.
    changes: Vec<Value>,
    requests: Vec<String>,
    is_away: bool,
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
        self.change(|state| {
            let mut json = pod.json();
            json["metadata"]["resourceVersion"] = (state.changes.len() + 1).to_string().into();
            let is_new = state.pods.insert(pod.name.clone(), json.clone()).is_none();
            state.changes.push(json!({ "type": if is_new { "ADDED" } else { "MODIFIED" }, "object": json }));
        });
    }

    /// While it is away it hangs up on everyone.
    pub fn set_away(&self, is_away: bool) {
        self.change(|state| state.is_away = is_away);
    }

    /// The first line of each so far.
    pub fn requests(&self) -> Vec<String> {
        self.shared.0.lock().unwrap().requests.clone()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }
}

fn answer(mut stream: TcpStream, shared: &Shared) -> io::Result<()> {
    let head: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let request = head.first().cloned().unwrap_or_default();
    let number =
        |name: &str| request.split(['?', '&', ' ']).find_map(|pair| pair.strip_prefix(name)?.parse::<usize>().ok());
    let mut state = shared.0.lock().unwrap();
    state.requests.push(request.clone());
    if state.is_away {
        return Ok(());
    }
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n")?;
    if !request.contains("watch=true") {
        let (first, most) = (number("continue=").unwrap_or(0), number("limit=").unwrap_or(state.pods.len()));
        let next = Some(first + most).filter(|next| *next < state.pods.len()).map(|next| next.to_string());
        let metadata = json!({ "resourceVersion": state.changes.len().to_string(), "continue": next });
        let items: Vec<_> = state.pods.values().skip(first).take(most).collect();
        return stream.write_all(
            json!({ "apiVersion": "v1", "kind": "PodList", "metadata": metadata, "items": items })
                .to_string()
                .as_bytes(),
        );
    }
    let mut sent = number("resourceVersion=").unwrap_or(0);
    while !state.is_away {
        state.changes[sent..].iter().try_for_each(|change| stream.write_all(format!("{change}\n").as_bytes()))?;
        sent = state.changes.len();
        state = shared.1.wait(state).unwrap();
    }
    Ok(())
}
