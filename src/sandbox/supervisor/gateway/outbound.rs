//! An outbound network: sorts the sandbox's packets into connections and name queries, and refuses the rest.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpPacket, UdpPacket};

use super::connection::Connection;
use super::link::{Link, MAX_FRAME_LENGTH};
use super::names::{self, NameServer};
use super::policy::Policy;
use crate::sandbox::Allowed;
use crate::sandbox::sys::Watch;

/// Each connection costs the host a descriptor and two buffers. The client of a further one tries again by itself.
const MAX_CONNECTIONS: usize = 256;
/// After this many packets, the rest of the gateway gets its turn.
const PACKETS_PER_TURN: usize = 256;

pub struct Outbound {
    name_server: Arc<NameServer>,
    /// The key is the client's address, and then the server's.
    connections: BTreeMap<(SocketAddrV4, SocketAddrV4), Connection>,
    frame: Vec<u8>,
}

impl Outbound {
    pub fn new(link: Link, allowed: Option<Vec<Allowed>>) -> Self {
        let policy = Mutex::new(Policy::new(allowed));
        Self {
            name_server: Arc::new(NameServer { link, policy }),
            connections: BTreeMap::new(),
            frame: vec![0; MAX_FRAME_LENGTH],
        }
    }

    pub fn set_allowed(&mut self, allowed: Option<Vec<Allowed>>) {
        let mut policy = self.name_server.policy.lock().unwrap();
        policy.allowed = allowed;
        self.connections.retain(|&(_, destination), connection| {
            let is_admitted = policy.admits(destination);
            if !is_admitted {
                connection.reset(&self.name_server.link);
            }
            is_admitted
        });
    }

    /// Returns two descriptors for each connection, and then the link.
    pub fn watched(&self) -> impl Iterator<Item = Watch<'_>> {
        let servers = self.connections.values().flat_map(Connection::watched);
        servers.chain([Watch::readable(self.name_server.link.fd())])
    }

    pub fn delay(&mut self) -> Option<Duration> {
        self.connections.values_mut().filter_map(Connection::delay).min()
    }

    /// Returns whether some client may still have bytes on their way out.
    pub fn is_sending(&self) -> bool {
        self.connections.values().any(Connection::is_sending)
    }

    /// Does all that can be done without blocking. `ready` answers [`Self::watched`].
    pub fn advance(&mut self, ready: &[bool]) {
        let servers = self.connections.keys().zip(ready.chunks(2));
        let ready_servers = Vec::from_iter(servers.filter(|(_, pair)| pair.contains(&true)).map(|(&key, _)| key));
        let mut frame = std::mem::take(&mut self.frame);
        for _ in 0..PACKETS_PER_TURN {
            let Some(packet) = self.name_server.link.receive(&mut frame) else {
                break;
            };
            self.sort(packet);
        }
        self.frame = frame;
        let link = &self.name_server.link;
        self.connections
            .retain(|key, connection| connection.advance(link, ready_servers.binary_search(key).is_ok()));
    }

    /// Handles one packet. Returns `None` if it is malformed or of another protocol.
    fn sort(&mut self, packet: &[u8]) -> Option<()> {
        let ip = Ipv4Packet::new_checked(packet).ok()?;
        if ip.more_frags() || ip.frag_offset() != 0 {
            return None;
        }
        let from = |port| SocketAddrV4::new(ip.src_addr(), port);
        let to = |port| SocketAddrV4::new(ip.dst_addr(), port);
        match ip.next_header() {
            IpProtocol::Tcp => {
                let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
                self.take_segment(from(tcp.src_port()), to(tcp.dst_port()), tcp.syn(), packet);
            }
            IpProtocol::Udp => {
                let udp = UdpPacket::new_checked(ip.payload()).ok()?;
                if udp.dst_port() == names::PORT {
                    let query = udp.payload().to_owned();
                    self.name_server.accept(from(udp.src_port()), to(names::PORT), query);
                } else {
                    self.name_server.link.refuse(ip.dst_addr(), packet);
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn take_segment(&mut self, client: SocketAddrV4, destination: SocketAddrV4, is_syn: bool, packet: &[u8]) {
        let link = &self.name_server.link;
        let is_full = self.connections.len() >= MAX_CONNECTIONS;
        let vacant = match self.connections.entry((client, destination)) {
            Entry::Occupied(known) => return known.into_mut().receive(link, packet),
            Entry::Vacant(_) if is_syn && is_full => return,
            Entry::Vacant(vacant) => vacant,
        };
        if is_syn
            && self.name_server.policy.lock().unwrap().admits(destination)
            && let Ok(connection) = Connection::open(link, destination, packet)
        {
            vacant.insert(connection);
        } else {
            tracing::debug!(%destination, "refusing a connection");
            link.refuse(*destination.ip(), packet);
        }
    }
}
