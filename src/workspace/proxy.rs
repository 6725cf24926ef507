//! The way out of a workspace to the hosts that its user has listed. It runs outside, and resolves their names there.
//!
//! Inside, an HTTP proxy answers on one port. A listed loopback port is the same port inside, since few programs ask a
//! proxy for those.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;

use super::allowed::split_address;
use super::{Allowed, OWN_FOLDER};
use crate::sandbox::{Access, Mount};

/// Above the ports that the kernel hands out.
const PORT: u16 = 61080;
const LONGEST_HEAD: usize = 64 << 10;
const MOST_NOTES: usize = 20;
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a server may stay silent once its client has finished sending, or has gone.
const LINGER: Duration = Duration::from_secs(600);

pub struct Proxy {
    allowed: Vec<Allowed>,
    /// Addresses that were asked for and are not listed.
    pub refused: Notes,
    /// Listed ones that could not be reached, and why.
    pub unreachable: Notes,
}

/// The first few of their kind.
#[derive(Default)]
pub struct Notes(Mutex<BTreeSet<String>>);

impl Notes {
    fn add(&self, note: &str) {
        let mut notes = self.0.lock().unwrap();
        if notes.len() < MOST_NOTES {
            notes.insert(note.chars().take(300).collect());
        }
    }

    pub fn list(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().cloned().collect()
    }
}

/// The host's trusted certificates, since the toolchains have none.
pub fn certificates() -> Option<Mount> {
    let usual = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem",
    ];
    let files = std::env::var_os("SSL_CERT_FILE")
        .map(PathBuf::from)
        .into_iter()
        .chain(usual.map(PathBuf::from));
    let source = files
        .filter_map(|file| file.canonicalize().ok())
        .find(|file| file.is_file())?;
    Some(Mount {
        source,
        target: format!("{OWN_FOLDER}/certificates.pem").into(),
        access: Access::ReadOnly,
    })
}

impl Proxy {
    pub fn new(allowed: Vec<Allowed>) -> Self {
        Self {
            allowed,
            refused: Notes::default(),
            unreachable: Notes::default(),
        }
    }

    pub fn ports(&self) -> Vec<u16> {
        let loopback = self
            .allowed
            .iter()
            .filter(|it| it.is_loopback())
            .filter_map(|it| it.port);
        BTreeSet::from_iter(loopback.chain(self.allowed.first().map(|_| PORT)))
            .into_iter()
            .collect()
    }

    pub fn environment(&self, certificates: Option<&Mount>) -> Vec<(OsString, OsString)> {
        let mut variables = Vec::new();
        if !self.allowed.is_empty() {
            let (address, own) = (format!("http://127.0.0.1:{PORT}"), "localhost,127.0.0.1,::1");
            for (name, value) in [("http_proxy", &*address), ("https_proxy", &address), ("no_proxy", own)] {
                variables.extend([name.to_owned(), name.to_uppercase()].map(|name| (name.into(), value.into())));
            }
            variables.push(("NODE_USE_ENV_PROXY".into(), "1".into()));
        }
        if let Some(Mount { target, .. }) = certificates {
            let names = [
                "SSL_CERT_FILE",
                "REQUESTS_CA_BUNDLE",
                "CURL_CA_BUNDLE",
                "GIT_SSL_CAINFO",
                "NODE_EXTRA_CA_CERTS",
            ];
            variables.extend(names.map(|name| (name.into(), target.into())));
        }
        variables
    }

    fn reach(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        reach(host, port).inspect_err(|error| self.unreachable.add(&format!("{} ({error})", authority(host, port))))
    }

    /// Serves a connection that was made to `port` inside, on a thread of its own.
    pub fn answer(self: &Arc<Self>, port: u16, line: UnixStream) {
        let proxy = self.clone();
        let _ = std::thread::Builder::new().spawn(move || {
            match proxy
                .allowed
                .iter()
                .find(|it| it.is_loopback() && it.port == Some(port))
            {
                Some(listed) => splice(&line, &proxy.reach(&listed.host, port)?),
                None => proxy.serve(&line),
            }
        });
    }

    fn serve(&self, mut line: &UnixStream) -> io::Result<()> {
        let head = read_head(line)?;
        let mut headers = [httparse::EMPTY_HEADER; 200];
        let mut request = httparse::Request::new(&mut headers);
        let target = request.parse(&head).ok().and(request.path).and_then(split_address);
        let Some((host, Some(port), path)) = target else {
            return turn_down(
                line,
                "400 Bad Request",
                "this is an HTTP proxy; ask it for a whole address",
            );
        };
        if !self.allowed.iter().any(|allowed| allowed.admits(&host, port)) {
            let address = authority(&host, port);
            self.refused.add(&address);
            return turn_down(
                line,
                "403 Forbidden",
                &format!("{address} is not among the hosts given to --allow"),
            );
        }
        let mut server = match self.reach(&host, port) {
            Ok(server) => server,
            Err(error) => return turn_down(line, "502 Bad Gateway", &format!("cannot reach {host}: {error}")),
        };
        match request.method {
            Some("CONNECT") => line.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?,
            _ => server.write_all(&for_the_server(&request, path))?,
        }
        splice(line, &server)
    }
}

/// A byte at a time, so that what follows stays in the socket.
fn read_head(mut from: impl Read) -> io::Result<Vec<u8>> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") && head.len() < LONGEST_HEAD {
        from.read_exact(&mut byte)?;
        head.push(byte[0]);
    }
    Ok(head)
}

/// The connection is for this request alone, since the client's next may be for another host.
fn for_the_server(request: &httparse::Request, path: &str) -> Vec<u8> {
    let (method, slash) = (
        request.method.unwrap_or_default(),
        if path.starts_with('/') { "" } else { "/" },
    );
    let mut head = format!("{method} {slash}{path} HTTP/1.{}\r\n", request.version.unwrap_or(1)).into_bytes();
    for header in request.headers.iter() {
        let name = header.name.to_ascii_lowercase();
        if name != "connection" && !name.starts_with("proxy-") {
            head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    [&head[..], b"Connection: close\r\n\r\n"].concat()
}

fn turn_down(mut line: &UnixStream, status: &str, why: &str) -> io::Result<()> {
    let body = format!("proofbox: {why}\n");
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    line.write_all((head + &body).as_bytes())?;
    // Closing on a request's unread body would reset the connection, and lose the answer.
    line.shutdown(Shutdown::Write)?;
    line.set_read_timeout(Some(PATIENCE))?;
    io::copy(&mut line, &mut io::sink()).map(drop)
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("it has no address");
    for address in (host, port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, PATIENCE) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Through this host's own proxy, if it has one for that address. Always by a tunnel, which leads to one server only.
fn reach(host: &str, port: u16) -> io::Result<TcpStream> {
    let address = authority(host, port);
    let uri: ureq::http::Uri = format!("https://{address}").parse().map_err(io::Error::other)?;
    let is_loopback = Allowed {
        host: host.to_owned(),
        port: None,
    }
    .is_loopback();
    let Some(outer) = ureq::Proxy::try_from_env().filter(|outer| !is_loopback && !outer.is_no_proxy(&uri)) else {
        return dial(host, port);
    };
    if outer.protocol() != ureq::ProxyProtocol::Http {
        return Err(io::Error::other("the host's proxy is not an http:// one"));
    }
    let login = outer.username().map(|user| {
        let pair = format!("{user}:{}", outer.password().unwrap_or_default());
        format!(
            "Proxy-Authorization: Basic {}\r\n",
            base64::engine::general_purpose::STANDARD.encode(pair)
        )
    });
    let mut stream = dial(outer.host().trim_matches(['[', ']']), outer.port())?;
    let request = format!(
        "CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{}\r\n",
        login.unwrap_or_default()
    );
    stream.write_all(request.as_bytes())?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let answer = String::from_utf8_lossy(&read_head(&stream)?)
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    stream.set_read_timeout(None)?;
    match answer.split(' ').nth(1) {
        Some("200") => Ok(stream),
        _ => Err(io::Error::other(format!("the host's proxy answered {answer}"))),
    }
}

fn splice(mut line: &UnixStream, mut server: &TcpStream) -> io::Result<()> {
    let (answered, wait_for_answer) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let _ = io::copy(&mut line, &mut server);
            let _ = server.shutdown(Shutdown::Write);
            let _ = wait_for_answer.recv_timeout(LINGER);
            let _ = server.shutdown(Shutdown::Both);
        })?;
        let _ = io::copy(&mut server, &mut line);
        drop(answered);
        line.shutdown(Shutdown::Both)
    })
}
