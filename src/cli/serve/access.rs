//! Where the server listens, and who may use it.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixSocket};

use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::text;

const TOKEN_VARIABLE: &str = "PROOFBOX_TOKEN";
const SHORTEST_TOKEN: usize = 16;
/// A whole burst may connect at once.
const PENDING_CONNECTIONS: u32 = 4096;

#[derive(clap::Args)]
pub struct AccessFlags {
    /// The Unix socket to listen on, which only you may open
    #[arg(long, default_value = "proofbox.sock", value_name = "PATH")]
    socket: PathBuf,
    /// Listen on this loopback port instead; 0 takes a free one. Needs a token
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = parse_loopback, conflicts_with = "socket")]
    listen: Option<SocketAddr>,
    /// Holds the token that clients must send [default: the variable PROOFBOX_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

fn parse_loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    match port
        .map(|port| ([127, 0, 0, 1], port).into())
        .or_else(|_| text.parse::<SocketAddr>())
    {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err("only loopback is served, since nothing is encrypted; reach it through ssh or a TLS proxy"),
        Err(_) => Err("write it like 8080, 127.0.0.1:8080 or [::1]:8080"),
    }
}

/// Kept as a digest, so that the time that a comparison takes does not even tell its length.
pub struct Token(Digest);

impl Token {
    pub fn is(&self, offered: &str) -> bool {
        Digest::of(offered)
            .hex()
            .as_bytes()
            .ct_eq(self.0.hex().as_bytes())
            .into()
    }
}

pub enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

/// Removed when dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl AccessFlags {
    pub fn token(&self) -> Result<Option<Token>> {
        let cure = "make one with `head -c 24 /dev/urandom | base64`";
        let (origin, token) = match (&self.token_file, std::env::var_os(TOKEN_VARIABLE)) {
            (Some(path), _) => (path.display().to_string(), text::read_settings(path)?),
            (None, Some(token)) => (TOKEN_VARIABLE.into(), token.to_string_lossy().into()),
            (None, None) if self.listen.is_none() => return Ok(None),
            (None, None) => {
                return Err(bad_input!(
                    "--listen needs a token, since every user of this host can reach loopback; {cure}, and give it in \
                     {TOKEN_VARIABLE} or with --token-file"
                ));
            }
        };
        let token = token.trim();
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(bad_input!(
                "{origin}: a token is one word of {SHORTEST_TOKEN} or more ASCII characters; {cure}"
            ));
        }
        Ok(Some(Token(Digest::of(token))))
    }

    /// Also returns the address, as a client would write it.
    pub fn listen(&self) -> Result<(Listener, String, Option<SocketFile>)> {
        if let Some(address) = self.listen {
            let listener = listen_on_port(address)
                .map_err(|error| bad_input!("cannot listen on {address}: {error}; choose another --listen"))?;
            let address = format!("http://{}", listener.local_addr()?);
            return Ok((Listener::Tcp(listener), address, None));
        }
        let path = &self.socket;
        let (listener, file) = listen_on_file(path)
            .map_err(|error| bad_input!("cannot listen on {}: {error}; choose another --socket", path.display()))?;
        Ok((
            Listener::Unix(listener),
            format!("unix:{}", std::path::absolute(path)?.display()),
            Some(file),
        ))
    }
}

fn listen_on_port(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(PENDING_CONNECTIONS)
}

fn listen_on_file(path: &Path) -> io::Result<(UnixListener, SocketFile)> {
    let is_socket = path
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.file_type().is_socket());
    let connect = || std::os::unix::net::UnixStream::connect(path);
    if is_socket && connect().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        // A killed server left it.
        std::fs::remove_file(path)?;
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    let file = SocketFile(path.to_owned());
    // Nobody can connect before it listens.
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
    Ok((socket.listen(PENDING_CONNECTIONS)?, file))
}
