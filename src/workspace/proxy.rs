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

use crate::base::text::decode;
use crate::sandbox::{Access, Address, Allowed, Mount, is_loopback};

/// The proxy's port inside. It lies above the ports that the kernel hands out.
const PORT: u16 = 61080;
const MAX_HEAD_LENGTH: usize = 64 << 10;
const MAX_LOGGED_HOSTS: usize = 20;
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server may stay silent once its client has finished sending, or has gone.
const LINGER: Duration = Duration::from_secs(600);

const HOST_CERTIFICATES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];
const CERTIFICATES_INSIDE: &str = "/.proofbox/certificates.pem";
const CERTIFICATE_VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
];

pub struct Proxy {
    allowed: Vec<Allowed>,
    /// The addresses that were asked for and are not listed.
    pub refused: HostLog,
    /// The listed addresses that could not be reached, each with the reason.
    pub unreachable: HostLog,
}

/// Keeps the first few distinct entries.
#[derive(Default)]
pub struct HostLog(Mutex<BTreeSet<String>>);

impl HostLog {
    fn add(&self, entry: &str) {
        let mut entries = self.0.lock().unwrap();
        if entries.len() < MAX_LOGGED_HOSTS {
            entries.insert(entry.chars().take(300).collect());
        }
    }

    pub fn list(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().cloned().collect()
    }
}

/// Returns a mount of the host's trusted certificates, since the toolchains have none.
pub fn certificates() -> Option<Mount> {
    let chosen = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let source = chosen
        .into_iter()
        .chain(HOST_CERTIFICATES.map(PathBuf::from))
        .filter_map(|file| file.canonicalize().ok())
        .find(|file| file.is_file())?;
    Some(Mount {
        source,
        target: CERTIFICATES_INSIDE.into(),
        access: Access::ReadOnly,
    })
}

impl Proxy {
    pub fn new(allowed: Vec<Allowed>) -> Self {
        Self {
            allowed,
            refused: HostLog::default(),
            unreachable: HostLog::default(),
        }
    }

    fn allowed_on_loopback(&self) -> impl Iterator<Item = (&str, u16)> {
        self.allowed.iter().filter_map(Allowed::loopback_host_and_port)
    }

    /// Returns the ports to listen on inside the workspace.
    pub fn ports(&self) -> Vec<u16> {
        let mut ports: BTreeSet<u16> = self.allowed_on_loopback().map(|(_, port)| port).collect();
        if !self.allowed.is_empty() {
            ports.insert(PORT);
        }
        ports.into_iter().collect()
    }

    /// Returns the variables that point programs at the proxy and at `certificates`.
    pub fn environment(&self, certificates: Option<&Mount>) -> Vec<(OsString, OsString)> {
        let mut variables = Vec::new();
        if !self.allowed.is_empty() {
            let url = format!("http://127.0.0.1:{PORT}");
            let loopback = "localhost,127.0.0.1,::1";
            for (name, value) in [("http_proxy", &*url), ("https_proxy", &url), ("no_proxy", loopback)] {
                variables.push((name.into(), value.into()));
                variables.push((name.to_uppercase().into(), value.into()));
            }
            variables.push(("NODE_USE_ENV_PROXY".into(), "1".into()));
        }
        if let Some(Mount { target, .. }) = certificates {
            variables.extend(CERTIFICATE_VARIABLES.map(|name| (name.into(), target.into())));
        }
        variables
    }

    /// Serves a connection that was made to `port` inside, on a thread of its own.
    pub fn accept(self: &Arc<Self>, port: u16, client: UnixStream) {
        let proxy = self.clone();
        let _ = std::thread::Builder::new().spawn(move || {
            match proxy.allowed_on_loopback().find(|&(_, allowed)| allowed == port) {
                Some((host, _)) => relay(&client, &proxy.connect(host, port)?),
                None => proxy.serve_http(&client),
            }
        });
    }

    fn serve_http(&self, mut client: &UnixStream) -> io::Result<()> {
        let head = read_head(client)?;
        let mut headers = [httparse::EMPTY_HEADER; 200];
        let mut request = httparse::Request::new(&mut headers);
        let address = request.parse(&head).ok().and(request.path).and_then(Address::parse);
        let Some(Address {
            host,
            port: Some(port),
            path,
        }) = address
        else {
            return reject(
                client,
                "400 Bad Request",
                "this is an HTTP proxy; ask it for a whole address",
            );
        };
        if !self.allowed.iter().any(|allowed| allowed.admits(&host, port)) {
            let address = authority(&host, port);
            self.refused.add(&address);
            return reject(
                client,
                "403 Forbidden",
                &format!("{address} is not among the hosts given to --allow"),
            );
        }
        let mut server = match self.connect(&host, port) {
            Ok(server) => server,
            Err(error) => return reject(client, "502 Bad Gateway", &format!("cannot reach {host}: {error}")),
        };
        match request.method {
            Some("CONNECT") => client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?,
            _ => server.write_all(&forwarded_head(&request, path))?,
        }
        relay(client, &server)
    }

    /// Connects to a listed host, through this machine's own proxy if it has one for that address.
    fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let address = authority(host, port);
        let connected = match outer_proxy_for(host, &address) {
            Ok(Some(outer)) => tunnel(&outer, &address),
            Ok(None) => connect_directly(host, port),
            Err(error) => Err(error),
        };
        connected.inspect_err(|error| self.unreachable.add(&format!("{address} ({error})")))
    }
}

/// Reads the head of an HTTP message a byte at a time, so that what follows it stays in the socket.
fn read_head(mut socket: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_HEAD_LENGTH {
        let mut byte = [0];
        socket.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(head)
}

/// Returns the head of `request` as the server should get it.
fn forwarded_head(request: &httparse::Request, path: &str) -> Vec<u8> {
    let method = request.method.unwrap_or_default();
    let path = path.strip_prefix('/').unwrap_or(path);
    let version = request.version.unwrap_or(1);
    let mut head = format!("{method} /{path} HTTP/1.{version}\r\n").into_bytes();
    for header in request.headers.iter() {
        let name = header.name.to_ascii_lowercase();
        if name != "connection" && !name.starts_with("proxy-") {
            head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    // The client's next request may be for another host, so the connection serves only this one.
    head.extend(b"Connection: close\r\n\r\n");
    head
}

fn reject(mut client: &UnixStream, status: &str, why: &str) -> io::Result<()> {
    let body = format!("proofbox: {why}\n");
    let length = body.len();
    let response = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}");
    client.write_all(response.as_bytes())?;
    // Closing on a request's unread body would reset the connection, and lose the answer.
    client.shutdown(Shutdown::Write)?;
    client.set_read_timeout(Some(TIMEOUT))?;
    io::copy(&mut client, &mut io::sink())?;
    Ok(())
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

fn connect_directly(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("it has no address");
    for address in (host, port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, TIMEOUT) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// Returns the proxy that this machine's own variables name for `address`.
fn outer_proxy_for(host: &str, address: &str) -> io::Result<Option<ureq::Proxy>> {
    let uri: ureq::http::Uri = format!("https://{address}").parse().map_err(io::Error::other)?;
    if is_loopback(host) {
        return Ok(None);
    }
    Ok(ureq::Proxy::try_from_env().filter(|outer| !outer.is_no_proxy(&uri)))
}

/// Opens a tunnel through `outer`. Even plain HTTP takes one, since a tunnel leads to one server only.
fn tunnel(outer: &ureq::Proxy, address: &str) -> io::Result<TcpStream> {
    if outer.protocol() != ureq::ProxyProtocol::Http {
        return Err(io::Error::other("the host's proxy is not an http:// one"));
    }
    let mut request = format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n");
    if let Some(user) = outer.username() {
        let login = format!("{user}:{}", outer.password().unwrap_or_default());
        let login = base64::engine::general_purpose::STANDARD.encode(login);
        request += &format!("Proxy-Authorization: Basic {login}\r\n");
    }
    request += "\r\n";
    let mut stream = connect_directly(outer.host().trim_matches(['[', ']']), outer.port())?;
    stream.write_all(request.as_bytes())?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let head = read_head(&stream)?;
    stream.set_read_timeout(None)?;
    let head = decode(&head);
    let status_line = head.lines().next().unwrap_or_default();
    match status_line.split(' ').nth(1) {
        Some("200") => Ok(stream),
        _ => Err(io::Error::other(format!("the host's proxy answered {status_line}"))),
    }
}

/// Copies bytes both ways until the server has finished.
fn relay(mut client: &UnixStream, mut server: &TcpStream) -> io::Result<()> {
    let (answering, answered) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let _ = io::copy(&mut client, &mut server);
            let _ = server.shutdown(Shutdown::Write);
            let _ = answered.recv_timeout(LINGER);
            let _ = server.shutdown(Shutdown::Both);
        })?;
        let _ = io::copy(&mut server, &mut client);
        drop(answering);
        client.shutdown(Shutdown::Both)
    })
}
