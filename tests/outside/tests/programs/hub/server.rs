//! A hub on the loopback interface. Like the real one, it sends a large file from another origin.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::json;

pub const MODEL: &str = "some/model";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
}

/// What becomes of a request in place of the usual answer.
#[derive(Clone, Copy)]
pub enum Fault {
    /// A status, with these headers.
    Status(u16, &'static str),
    /// The connection closes after this many bytes of the body.
    Cut(usize),
    /// It stays open and silent after them.
    Stall(usize),
    IgnoreRange,
    Garble,
}

type Faults = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    pub requests: Vec<Request>,
    pub faults: Faults,
}

pub struct Hub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

pub fn sha256(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl Hub {
    pub fn start(files: &[(&str, &[u8])]) -> Self {
        let files = files.iter().map(|&(name, bytes)| (name.into(), bytes.into())).collect();
        let state = State {
            commit: "a".repeat(40),
            files,
            requests: Vec::new(),
            faults: Box::new(|_| None),
        };
        let (state, listeners) = (
            Arc::new(Mutex::new(state)),
            [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()),
        );
        let [url, store] =
            listeners.each_ref().map(|own| format!("http://{}", own.local_addr().unwrap()));
        for listener in listeners {
            let (state, store) = (state.clone(), store.clone());
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let (state, store) = (state.clone(), store.clone());
                    std::thread::spawn(move || _ = serve(stream, &state, &store));
                }
            });
        }
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn fail(&self, faults: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state().faults = Box::new(faults);
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, store: &str) -> std::io::Result<()> {
    let mut lines =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let [method, path] = [0, 1].map(|at| first.split(' ').nth(at).unwrap_or_default().to_owned());
    let headers = lines.filter_map(|line| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()))
    });
    let request = Request { method, path, headers: headers.collect() };

    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let fault = (state.faults)(&request);
    let (mut status, mut headers, mut body) = answer(&state, &request.path, store);
    drop(state);
    let start = request
        .headers
        .get("range")
        .and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    match (fault, start) {
        (Some(Fault::Status(code, own)), _) => {
            (status, headers, body) = (code, own.into(), Vec::new())
        }
        (Some(Fault::Garble), _) => body[0] ^= 1,
        (Some(Fault::IgnoreRange), _) | (_, None) => {}
        (_, Some(_)) if status != 200 => {}
        (_, Some(start)) => {
            headers +=
                &format!("Content-Range: bytes {start}-{}/{}\r\n", body.len() - 1, body.len());
            (status, body) = (206, body.split_off(start));
        }
    }
    write!(
        stream,
        "HTTP/1.1 {status} Answer\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    )?;
    match fault {
        _ if request.method == "HEAD" => Ok(()),
        Some(Fault::Cut(len)) => stream.write_all(&body[..len.min(body.len())]),
        Some(Fault::Stall(len)) => {
            stream.write_all(&body[..len]).map(|()| std::thread::sleep(Duration::from_secs(600)))
        }
        _ => stream.write_all(&body),
    }
}

/// The status, the headers and the body.
fn answer(State { commit, files, .. }: &State, path: &str, store: &str) -> (u16, String, Vec<u8>) {
    if let Some(revision) = path.strip_prefix(&format!("/api/models/{MODEL}/revision/")) {
        let siblings = Vec::from_iter(files.keys().map(|name| json!({"rfilename": name})));
        return match ["main", "refs%2Fpr%2F1", commit].contains(&revision) {
            true => (
                200,
                String::new(),
                json!({"sha": commit, "siblings": siblings}).to_string().into(),
            ),
            false => (404, "X-Error-Code: RevisionNotFound\r\n".into(), Vec::new()),
        };
    }
    let file = |prefix: &str| path.strip_prefix(prefix).and_then(|name| files.get_key_value(name));
    if let Some((name, bytes)) = file(&format!("/{MODEL}/resolve/{commit}/")) {
        let large =
            format!("X-Linked-Etag: \"{}\"\r\nX-Linked-Size: {}\r\n", sha256(bytes), bytes.len());
        return match name.ends_with(".json") {
            true => (307, format!("Location: /api/resolve-cache/{name}\r\n"), Vec::new()),
            false => (302, format!("{large}Location: {store}/store/{name}\r\n"), Vec::new()),
        };
    }
    match file("/api/resolve-cache/").or(file("/store/")) {
        Some((_, bytes)) => {
            (200, format!("ETag: W/\"{}\"\r\n", &sha256(bytes)[..40]), bytes.clone())
        }
        None => (401, "X-Error-Code: RepoNotFound\r\n".into(), Vec::new()),
    }
}
