//! Listens on a Unix socket or on a loopback port.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixSocket};

use crate::base::error::bad_input;

/// A whole burst of clients may connect at once.
const PENDING_CONNECTIONS: u32 = 4096;

pub enum Address {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

/// Parses `[ADDRESS:]PORT`, and refuses any address but loopback.
pub fn parse_loopback(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    match text.parse::<SocketAddr>() {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err("only loopback is served, since nothing is encrypted; reach it through ssh or a TLS proxy"),
        Err(_) => Err("write it like 8080, 127.0.0.1:8080 or [::1]:8080"),
    }
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub enum Listener {
    Unix(UnixListener, SocketFile),
    Tcp(TcpListener),
}

/// The file is removed when this is dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Listener {
    pub fn bind(address: &Address) -> Result<Self> {
        match address {
            Address::Tcp(address) => Self::bind_port(*address)
                .map_err(|error| bad_input!("cannot listen on {address}: {error}; choose another --listen")),
            Address::Unix(path) => Self::bind_file(path)
                .map_err(|error| bad_input!("cannot listen on {}: {error}; choose another --socket", path.display())),
        }
    }

    fn bind_port(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self::Tcp(socket.listen(PENDING_CONNECTIONS)?))
    }

    fn bind_file(path: &Path) -> io::Result<Self> {
        if was_left_by_a_killed_server(path) {
            std::fs::remove_file(path)?;
        }
        let socket = UnixSocket::new_stream()?;
        socket.bind(path)?;
        let file = SocketFile(path.to_owned());
        // Nobody can connect before the socket listens, so the mode is set in time.
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
        Ok(Self::Unix(socket.listen(PENDING_CONNECTIONS)?, file))
    }

    /// Returns the address as a client would write it.
    pub fn url(&self) -> io::Result<String> {
        match self {
            Self::Unix(_, file) => Ok(format!("unix:{}", std::path::absolute(&file.0)?.display())),
            Self::Tcp(listener) => Ok(format!("http://{}", listener.local_addr()?)),
        }
    }

    pub async fn accept(&self) -> io::Result<Box<dyn Socket>> {
        match self {
            Self::Unix(listener, _) => Ok(Box::new(listener.accept().await?.0)),
            Self::Tcp(listener) => {
                let (socket, _) = listener.accept().await?;
                // Results are small, and each is wanted at once.
                socket.set_nodelay(true)?;
                Ok(Box::new(socket))
            }
        }
    }
}

fn was_left_by_a_killed_server(path: &Path) -> bool {
    let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
    is_socket
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
