//! Where an outbound network may lead.

use std::collections::{BTreeSet, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use crate::sandbox::Allowed;
use crate::sandbox::allowed::is_in_block;

/// These are never reached, whatever is allowed.
const HIDDEN_BLOCKS: [(Ipv4Addr, u8); 7] = [
    // Linux takes a connection to 0.0.0.0 for one to its loopback.
    (Ipv4Addr::UNSPECIFIED, 8),
    (Ipv4Addr::LOCALHOST, 8),
    // Most clouds hand out their machines' credentials at a link-local address.
    (Ipv4Addr::new(169, 254, 0, 0), 16),
    // Alibaba's and Azure's metadata services are at these two.
    (Ipv4Addr::new(100, 100, 100, 200), 32),
    (Ipv4Addr::new(168, 63, 129, 16), 32),
    // This block has the sandbox's own addresses, and Oracle's metadata service.
    (Ipv4Addr::new(192, 0, 0, 0), 24),
    (Ipv4Addr::new(224, 0, 0, 0), 4),
];
const MAX_REMEMBERED_NAMES: usize = 1 << 16;

pub struct Policy {
    /// `None` allows all that is not hidden.
    pub allowed: Option<Vec<Allowed>>,
    /// The names that the sandbox has looked up, by the addresses that it was given.
    names: HashMap<Ipv4Addr, BTreeSet<String>>,
    name_count: usize,
}

impl Policy {
    pub fn new(allowed: Option<Vec<Allowed>>) -> Self {
        Self {
            allowed,
            names: HashMap::new(),
            name_count: 0,
        }
    }

    /// Returns whether the host may look `name` up. A name that is not allowed could itself carry a message out.
    pub fn admits_name(&self, name: &str) -> bool {
        let is_listed = |allowed: &Vec<Allowed>| allowed.iter().any(|entry| entry.covers_name(name));
        self.allowed.as_ref().is_none_or(is_listed)
    }

    pub fn remember(&mut self, name: &str, address: Ipv4Addr) {
        if self.name_count >= MAX_REMEMBERED_NAMES {
            self.names.clear();
            self.name_count = 0;
        }
        if self.names.entry(address).or_default().insert(name.to_owned()) {
            self.name_count += 1;
        }
    }

    pub fn admits(&self, destination: SocketAddrV4) -> bool {
        let address = *destination.ip();
        if is_hidden(address) {
            return false;
        }
        let Some(allowed) = &self.allowed else {
            return !is_the_hosts(address);
        };
        let mut names = Vec::from_iter(self.names.get(&address).into_iter().flatten().cloned());
        names.push(address.to_string());
        let mut entries = allowed.iter().filter(|entry| entry.covers_port(destination.port()));
        // A service on every address of the host is as much the host's as one on its loopback.
        if is_the_hosts(address) {
            return entries.any(|entry| names.iter().any(|name| entry.is_exactly(name)));
        }
        entries.any(|entry| entry.covers_address(address) || names.iter().any(|name| entry.covers_name(name)))
    }
}

/// Returns whether an outbound network that nothing narrows leads to `address`.
pub fn is_outside(address: Ipv4Addr) -> bool {
    !is_hidden(address) && !is_the_hosts(address)
}

pub fn is_hidden(address: Ipv4Addr) -> bool {
    address.is_broadcast()
        || HIDDEN_BLOCKS
            .iter()
            .any(|&(first, bits)| is_in_block(address, first, bits))
}

/// Asks the kernel whether `address` is one of this host's, which sends nothing. In doubt, it is.
fn is_the_hosts(address: Ipv4Addr) -> bool {
    // Some hosts let a socket be bound to any address, but none finds a route from a foreign one.
    let routed = UdpSocket::bind((address, 0)).and_then(|socket| socket.connect((address, 9)));
    let is_foreign = |errno| [libc::EADDRNOTAVAIL, libc::ENETUNREACH, libc::EINVAL].contains(&errno);
    !routed.is_err_and(|error| error.raw_os_error().is_some_and(is_foreign))
}
