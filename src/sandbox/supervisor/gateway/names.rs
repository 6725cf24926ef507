//! The sandbox's name server. It asks the host's own resolver, so `/etc/hosts` and the search list apply.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4, ToSocketAddrs};
use std::sync::{Arc, Mutex};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv4Repr, UdpPacket, UdpRepr};

use super::link::Link;
use super::policy::{Policy, is_hidden};

pub const PORT: u16 = 53;
/// Each look-up takes a thread. A query past these is dropped, and its client asks again.
const MAX_LOOK_UPS: usize = 64;
/// This many fit in one datagram, whatever the name.
const MAX_ADDRESSES: usize = 8;
const TTL_SECONDS: u32 = 30;
/// The sandbox's names for itself, which an image's `/etc/hosts` may lack.
const OWN_NAMES: [&str; 2] = ["localhost", "proofbox"];

pub struct NameServer {
    pub link: Link,
    pub policy: Mutex<Policy>,
}

impl NameServer {
    /// Answers a query that `client` sent to `server`, on a thread of its own.
    pub fn accept(self: &Arc<Self>, client: SocketAddrV4, server: SocketAddrV4, query: Vec<u8>) {
        if Arc::strong_count(self) > MAX_LOOK_UPS {
            return;
        }
        let name_server = self.clone();
        let _ = std::thread::Builder::new().spawn(move || {
            if let Some(answer) = answer(&query, |name, wants_addresses| {
                name_server.look_up(name, wants_addresses)
            }) {
                name_server.send(server, client, &answer);
            }
        });
    }

    /// Returns `None` for a name that is unknown or not allowed.
    fn look_up(&self, name: &str, wants_addresses: bool) -> Option<Vec<Ipv4Addr>> {
        let is_own = OWN_NAMES.contains(&name);
        if !is_own && !self.policy.lock().unwrap().admits_name(name) {
            tracing::debug!(name, "refusing to look up a name that is not allowed");
            return None;
        }
        if !wants_addresses {
            return Some(Vec::new());
        }
        if is_own {
            return Some(vec![Ipv4Addr::LOCALHOST]);
        }
        let mut addresses = Vec::new();
        for found in (name, 0).to_socket_addrs().ok()? {
            if let IpAddr::V4(address) = found.ip()
                && !is_hidden(address)
                && addresses.len() < MAX_ADDRESSES
            {
                self.policy.lock().unwrap().remember(name, address);
                addresses.push(address);
            }
        }
        Some(addresses)
    }

    fn send(&self, from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) {
        let udp = UdpRepr {
            src_port: from.port(),
            dst_port: to.port(),
        };
        let ip = Ipv4Repr {
            src_addr: *from.ip(),
            dst_addr: *to.ip(),
            next_header: IpProtocol::Udp,
            payload_len: udp.header_len() + payload.len(),
            hop_limit: 64,
        };
        let checksums = ChecksumCapabilities::default();
        self.link.send(ip.buffer_len() + ip.payload_len, |bytes| {
            let mut packet = Ipv4Packet::new_unchecked(bytes);
            ip.emit(&mut packet, &checksums);
            udp.emit(
                &mut UdpPacket::new_unchecked(packet.payload_mut()),
                &ip.src_addr.into(),
                &ip.dst_addr.into(),
                payload.len(),
                |room| room.copy_from_slice(payload),
                &checksums,
            );
        });
    }
}

/// Returns the answer to `query`. Only IPv4 addresses are served; of any other kind of record, a name has none.
fn answer(query: &[u8], look_up: impl FnOnce(&str, bool) -> Option<Vec<Ipv4Addr>>) -> Option<Vec<u8>> {
    let question = Packet::parse(query).ok().map(|query| (query.id(), query.questions));
    let (id, [question]) = question.and_then(|(id, questions)| Some((id, <[_; 1]>::try_from(questions).ok()?)))?;
    let mut reply = Packet::new_reply(id);
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);

    let labels = Vec::from_iter(question.qname.as_bytes().map(String::from_utf8_lossy));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let mut found = None;
    if labels.iter().all(|label| label.chars().all(is_plain)) {
        let name = labels.join(".").to_ascii_lowercase();
        found = look_up(&name, question.qtype == QTYPE::TYPE(TYPE::A));
    }
    if found.is_none() {
        *reply.rcode_mut() = RCODE::NameError;
    }
    for address in found.unwrap_or_default() {
        let record = ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, RData::A(address.into()));
        reply.answers.push(record);
    }
    reply.questions.push(question);
    reply.build_bytes_vec_compressed().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn only_a_plain_name_is_looked_up(label in r"[aB.\x00 é-]{1,4}") {
            let header = [0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, label.len() as u8];
            let query = [&header, label.as_bytes(), b"\x03Com\0\0\x01\0\x01"].concat();
            let mut asked = None;
            let reply = answer(&query, |name, _| {
                asked = Some(name.to_owned());
                Some(vec![Ipv4Addr::new(198, 51, 100, 1)])
            });
            let is_plain = label.chars().all(|c| "aB-".contains(c));
            prop_assert_eq!(asked, is_plain.then(|| format!("{}.com", label.to_lowercase())));
            prop_assert_eq!(Packet::parse(&reply.unwrap()).unwrap().answers.len(), usize::from(is_plain));
        }
    }
}
