//! A small HTTP server on loopback, standing in for a mirror, a forge or a hub.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub query: String,
    headers: Vec<String>,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter().filter_map(|line| line.split_once(": "));
        headers
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    sent: usize,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: String::new(),
            body: body.into(),
            sent: usize::MAX,
        }
    }

    /// Returns all of a file, or the rest of it if the request has a `Range`.
    pub fn file(request: &Request, body: &[u8]) -> Self {
        let start = request
            .header("range")
            .and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
        match start {
            None => Self::new(200, body),
            Some(start) if start >= body.len() => Self::new(416, ""),
            Some(start) => Self::new(206, &body[start..]).with(
                "Content-Range",
                &format!("bytes {start}-{}/{}", body.len() - 1, body.len()),
            ),
        }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    /// Makes the connection break after so many bytes of the body.
    pub fn cut_at(self, sent: usize) -> Self {
        Self { sent, ..self }
    }
}

impl Server {
    /// Serves the files below `root`, failing the first `outages` requests.
    pub fn start(root: PathBuf, outages: usize) -> Self {
        let mut number = 0;
        Self::answering(move |request| {
            number += 1;
            match std::fs::read(root.join(&request.path[1..])) {
                _ if number <= outages => Reply::new(503, ""),
                Ok(body) => Reply::new(200, body),
                Err(_) => Reply::new(404, ""),
            }
        })
    }

    /// Starts a server that lives until the tests end.
    pub fn answering(answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        Self::on_port(0, answer)
    }

    pub fn on_port(port: u16, mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<String> = reader
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                let (path, query) = target.split_once('?').unwrap_or((target, ""));
                let mut request = Request {
                    path: path.into(),
                    query: query.into(),
                    headers: head[1..].into(),
                    body: String::new(),
                };
                let length = request.header("content-length").and_then(|length| length.parse().ok());
                let _ = reader.take(length.unwrap_or(0)).read_to_string(&mut request.body);
                requests.lock().unwrap().push(request.clone());
                let Reply {
                    status,
                    headers,
                    body,
                    sent,
                } = answer(&request);
                let head = format!(
                    "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), &body[..sent.min(body.len())]].concat());
            }
        });
        server
    }

    /// Returns the paths asked for since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        self.take_whole_requests()
            .into_iter()
            .map(|request| request.path)
            .collect()
    }

    pub fn take_whole_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
