//! One outbound TCP connection. The sandbox talks to the stack, and we talk to the server with a socket of the host.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddrV4, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};

use super::link::{Link, Stack};
use super::stream;
use crate::sandbox::sys::Watch;

const BUFFER_SIZE: usize = 128 << 10;
/// The stack does not probe a closed window. These packets bring news of it, and of a client that has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

pub struct Connection {
    server: TcpStream,
    stack: Stack,
    socket: SocketHandle,
    /// The client's first packet. It is held until the server answers, so that the client sees a refusal as one.
    held_syn: Option<Vec<u8>>,
    server_has_finished: bool,
    /// All that the client will ever send has been passed on.
    client_has_finished: bool,
}

impl Connection {
    pub fn open(link: &Link, destination: SocketAddrV4, syn: &[u8]) -> io::Result<Self> {
        let mut stack = Stack::new(link, *destination.ip()).ok_or(io::ErrorKind::InvalidInput)?;
        let buffer = || SocketBuffer::new(vec![0; BUFFER_SIZE]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.set_keep_alive(Some(KEEP_ALIVE.into()));
        socket
            .listen(destination.port())
            .map_err(|_| io::ErrorKind::InvalidInput)?;
        Ok(Self {
            server: stream::connect_on_host(destination.into())?,
            socket: stack.sockets.add(socket),
            stack,
            held_syn: Some(syn.to_owned()),
            server_has_finished: false,
            client_has_finished: false,
        })
    }

    pub fn receive(&mut self, link: &Link, packet: &[u8]) {
        if self.held_syn.is_none() {
            self.stack.run(link, Some(packet));
        }
    }

    pub fn watched(&self) -> [Watch<'_>; 2] {
        let socket: &Socket = self.stack.sockets.get(self.socket);
        [
            Watch::readable(self.server.as_fd()).only_if(socket.can_send() && !self.server_has_finished),
            Watch::writable(self.server.as_fd()).only_if(socket.can_recv() || self.held_syn.is_some()),
        ]
    }

    /// Returns whether the client may still have bytes on their way out.
    pub fn is_sending(&self) -> bool {
        self.held_syn.is_none() && !self.client_has_finished
    }

    pub fn delay(&mut self) -> Option<Duration> {
        self.stack.delay()
    }

    /// Does all that can be done without blocking. Returns whether the connection is still open.
    pub fn advance(&mut self, link: &Link, server_is_ready: bool) -> bool {
        if self.held_syn.is_some() && !server_is_ready {
            return true;
        }
        if self.held_syn.is_some() && !matches!(self.server.take_error(), Ok(None)) {
            self.reset(link);
            return false;
        }
        let syn = self.held_syn.take();
        self.stack.run(link, syn.as_deref());
        if self.pass_on(server_is_ready).is_err() {
            self.reset(link);
            return false;
        }
        self.stack.run(link, None);
        let socket: &Socket = self.stack.sockets.get(self.socket);
        // A reset during the handshake puts a socket back to listening.
        let has_ended = matches!(socket.state(), State::Closed | State::TimeWait | State::Listen);
        !has_ended || socket.can_recv()
    }

    fn pass_on(&mut self, server_is_ready: bool) -> io::Result<()> {
        let socket: &mut Socket = self.stack.sockets.get_mut(self.socket);
        let mut server = &self.server;
        while socket.can_recv() {
            let written = socket.recv(|bytes| split_count(server.write(bytes)));
            if stream::unless_blocked(written.map_err(|_| io::ErrorKind::BrokenPipe)?)?.is_none() {
                break;
            }
        }
        if !socket.may_recv() && socket.state() != State::SynReceived && !self.client_has_finished {
            self.client_has_finished = true;
            let _ = server.shutdown(Shutdown::Write);
        }
        while server_is_ready && socket.can_send() && !self.server_has_finished {
            let read = socket.send(|room| split_count(server.read(room)));
            match stream::unless_blocked(read.map_err(|_| io::ErrorKind::BrokenPipe)?)? {
                None => break,
                Some(0) => {
                    self.server_has_finished = true;
                    socket.close();
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Tells the client that the connection is refused or broken.
    pub fn reset(&mut self, link: &Link) {
        // What the server said before it broke off goes first.
        self.stack.run(link, None);
        self.stack.sockets.get_mut::<Socket>(self.socket).abort();
        self.stack.run(link, self.held_syn.as_deref());
    }
}

/// Returns how many bytes smoltcp is to count as moved, and the result itself.
fn split_count(result: io::Result<usize>) -> (usize, io::Result<usize>) {
    (result.as_ref().copied().unwrap_or(0), result)
}
