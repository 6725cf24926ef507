//! Ports that lead from the host's loopback to the sandbox's, or the other way. Both ends are the kernel's own sockets.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::Result;

use super::stream;
use crate::base::error::bad_input;
use crate::sandbox::sys::{self, Watch};
use crate::sandbox::wire::CHUNK;
use crate::sandbox::{Allowed, Published};

/// Each connection costs the host two descriptors. Further ones wait.
const MAX_CONNECTIONS: usize = 128;

/// Where a port leads.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Sandbox(u16),
    Host(SocketAddr),
}

pub struct Port {
    listener: TcpListener,
    target: Target,
}

impl Port {
    /// Listens on the host's loopback, and fills in the host's port if that was left to us.
    pub fn publish(published: &mut Published) -> Result<Self> {
        let Published { host_port, port } = *published;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host_port)).map_err(|error| {
            bad_input!("cannot publish on 127.0.0.1:{host_port}: {error}; --publish {port} takes any free port")
        })?;
        listener.set_nonblocking(true)?;
        published.host_port = listener.local_addr()?.port();
        Ok(Self {
            listener,
            target: Target::Sandbox(port),
        })
    }
}

pub struct Ports {
    /// The keeper answers each byte on this socket with a new TCP socket of the sandbox's network.
    keeper: UnixStream,
    ports: Vec<Port>,
    connections: Vec<Connection>,
}

impl Ports {
    pub fn new(keeper: UnixStream, published: Vec<Port>) -> Self {
        Self {
            keeper,
            ports: published,
            connections: Vec::new(),
        }
    }

    /// Closes the published ports and their connections.
    pub fn unpublish(&mut self) {
        self.retain(|target| matches!(target, Target::Host(_)));
    }

    /// Makes each port of the host's loopback that `allowed` names the same port inside, and no other.
    pub fn set_allowed(&mut self, allowed: &[Allowed]) -> io::Result<()> {
        let wanted = Vec::from_iter(allowed.iter().filter_map(Allowed::on_loopback));
        self.retain(|target| !matches!(target, Target::Host(address) if !wanted.contains(&address)));
        for address in wanted {
            let is_taken = |port: &Port| matches!(port.target, Target::Host(other) if other.port() == address.port());
            if !self.ports.iter().any(is_taken) {
                let socket = self.socket_inside()?;
                rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
                rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, address.port())))?;
                rustix::net::listen(&socket, libc::SOMAXCONN)?;
                self.ports.push(Port {
                    listener: socket.into(),
                    target: Target::Host(address),
                });
            }
        }
        Ok(())
    }

    fn retain(&mut self, is_kept: impl Fn(Target) -> bool) {
        self.ports.retain(|port| is_kept(port.target));
        self.connections.retain(|connection| is_kept(connection.target));
    }

    /// Returns a descriptor for each port, and then four for each connection.
    pub fn watched(&self) -> impl Iterator<Item = Watch<'_>> {
        let has_room = self.connections.len() < MAX_CONNECTIONS;
        let listeners = self.ports.iter().map(|port| Watch::readable(port.listener.as_fd()));
        let listeners = listeners.map(move |watch| watch.only_if(has_room));
        listeners.chain(self.connections.iter().flat_map(Connection::watched))
    }

    /// Returns whether the sandbox may still have bytes on their way out.
    pub fn is_sending(&self) -> bool {
        self.connections.iter().any(|connection| !connection.outward.has_ended)
    }

    /// Does all that can be done without blocking. `ready` answers [`Self::watched`].
    pub fn advance(&mut self, ready: &[bool]) {
        let (listeners, connections) = ready.split_at(self.ports.len());
        let mut connections = connections.chunks(4).map(|ready| ready.contains(&true));
        self.connections
            .retain_mut(|connection| connections.next() != Some(true) || connection.advance());
        for (port, _) in self.ports.iter().zip(listeners).filter(|(_, is_ready)| **is_ready) {
            match self.accept(port) {
                Ok(connection) => self.connections.push(connection),
                Err(error) => tracing::debug!(%error, "cannot pass on a connection"),
            }
        }
    }

    fn accept(&self, port: &Port) -> io::Result<Connection> {
        let (client, _) = port.listener.accept()?;
        client.set_nonblocking(true)?;
        client.set_nodelay(true)?;
        let (inside, outside) = match port.target {
            Target::Sandbox(number) => {
                let address = (Ipv4Addr::LOCALHOST, number).into();
                (stream::connect(self.socket_inside()?, address)?, client)
            }
            Target::Host(address) => (client, stream::connect_on_host(address)?),
        };
        Ok(Connection {
            target: port.target,
            inside,
            outside,
            inward: Flow::default(),
            outward: Flow::default(),
        })
    }

    fn socket_inside(&self) -> io::Result<OwnedFd> {
        (&self.keeper).write_all(&[0])?;
        sys::receive_fd(&self.keeper)
    }
}

struct Connection {
    target: Target,
    inside: TcpStream,
    outside: TcpStream,
    inward: Flow,
    outward: Flow,
}

impl Connection {
    fn watched(&self) -> impl Iterator<Item = Watch<'_>> {
        let inward = self.inward.watched(&self.outside, &self.inside);
        inward
            .into_iter()
            .chain(self.outward.watched(&self.inside, &self.outside))
    }

    /// Returns whether the connection is still open.
    fn advance(&mut self) -> bool {
        self.inward.advance(&self.outside, &self.inside);
        self.outward.advance(&self.inside, &self.outside);
        let is_broken = |flow: &Flow, back: &Flow| flow.has_failed && back.pending.is_empty();
        let has_ended = self.inward.has_ended && self.outward.has_ended;
        !(has_ended || is_broken(&self.inward, &self.outward) || is_broken(&self.outward, &self.inward))
    }
}

/// One direction of a connection.
#[derive(Default)]
struct Flow {
    pending: Vec<u8>,
    has_ended: bool,
    has_failed: bool,
}

impl Flow {
    fn watched<'a>(&self, from: &'a TcpStream, to: &'a TcpStream) -> [Watch<'a>; 2] {
        [
            Watch::readable(from.as_fd()).only_if(self.pending.is_empty() && !self.has_ended),
            Watch::writable(to.as_fd()).only_if(!self.pending.is_empty()),
        ]
    }

    fn advance(&mut self, from: &TcpStream, to: &TcpStream) {
        if !self.has_ended && self.pass_on(from, to).is_err() {
            self.pending.clear();
            self.has_ended = true;
            self.has_failed = true;
        }
    }

    fn pass_on(&mut self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        if self.pending.is_empty() {
            self.pending = vec![0; CHUNK];
            let count = stream::unless_blocked(from.read(&mut self.pending))?;
            self.pending.truncate(count.unwrap_or(0));
            if count == Some(0) {
                self.has_ended = true;
                return to.shutdown(Shutdown::Write);
            }
        }
        if !self.pending.is_empty()
            && let Some(count) = stream::unless_blocked(to.write(&self.pending))?
        {
            self.pending.drain(..count);
        }
        Ok(())
    }
}
