//! The keeper's part in a network that leads outside. Only it is in the sandbox's network namespace, so it makes the
//! sockets there that the supervisor's gateway needs.
//!
//! An outbound network is a veth pair: the sandbox routes everything to `eth0`, and the gateway has a packet socket on
//! the other end. Unlike a tun device, that needs no file in the host's `/dev`, which users often cannot open.

use std::io::{self, Read};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::sandbox::addresses::{HARDWARE_ADDRESS, MTU, OWN_ADDRESS};
use crate::sandbox::{Network, sys};

/// The interfaces' numbers. A new namespace has used only the first few.
const INSIDE: u32 = 100;
const OUTSIDE: u32 = 101;
const VETH_INFO_PEER: u16 = 1;
const NETLINK_HEADER_LENGTH: usize = 16;

/// Answers each byte from the gateway with a new TCP socket.
pub struct Uplink(UnixStream);

impl Uplink {
    /// Returns the keeper's end and the gateway's. On an outbound network, the packet socket waits in the latter.
    pub fn new(network: Network) -> io::Result<(Self, UnixStream)> {
        let (ours, gateways) = UnixStream::pair()?;
        if network == Network::Outbound {
            make_interfaces()?;
            sys::send_fd(&ours, open_packet_socket()?.as_fd())?;
        }
        Ok((Self(ours), gateways))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Answers one request. Fails once the gateway is gone.
    pub fn serve(&mut self) -> io::Result<()> {
        self.0.read_exact(&mut [0])?;
        let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::NONBLOCK, None)?;
        sys::send_fd(&self.0, socket.as_fd())
    }
}

fn make_interfaces() -> io::Result<()> {
    let netlink = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    let create = libc::NLM_F_CREATE;
    let mtu = attribute(libc::IFLA_MTU, &MTU.to_ne_bytes());
    let peer = [link(OUTSIDE, 0), attribute(libc::IFLA_IFNAME, b"uplink\0"), mtu.clone()];
    let kind = [
        attribute(libc::IFLA_INFO_KIND, b"veth"),
        attribute(libc::IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, &peer.concat())),
    ];
    let pair = [
        link(INSIDE, 0),
        attribute(libc::IFLA_IFNAME, b"eth0\0"),
        attribute(libc::IFLA_ADDRESS, &HARDWARE_ADDRESS),
        mtu,
        attribute(libc::IFLA_LINKINFO, &kind.concat()),
    ];
    request(&netlink, libc::RTM_NEWLINK, create, &pair)?;
    // Without ARP, frames are addressed to eth0 itself. So the kernel ignores them at the other end, and we do not.
    for index in [OUTSIDE, INSIDE] {
        request(
            &netlink,
            libc::RTM_NEWLINK,
            0,
            &[link(index, libc::IFF_UP | libc::IFF_NOARP)],
        )?;
    }

    let inet = libc::AF_INET as u8;
    // These are the family, the prefix length, the flags and the scope, and then the interface.
    let address = [
        vec![inet, Ipv4Addr::BITS as u8, 0, libc::RT_SCOPE_UNIVERSE],
        INSIDE.to_ne_bytes().into(),
        attribute(libc::IFA_LOCAL, &OWN_ADDRESS.octets()),
    ];
    request(&netlink, libc::RTM_NEWADDR, create, &address)?;
    // These are the family, two prefix lengths and the type of service; four properties of the route; and its flags.
    let default_route = [
        vec![inet, 0, 0, 0],
        vec![
            libc::RT_TABLE_MAIN,
            libc::RTPROT_BOOT,
            libc::RT_SCOPE_LINK,
            libc::RTN_UNICAST,
        ],
        vec![0; 4],
        attribute(libc::RTA_OIF, &INSIDE.to_ne_bytes()),
    ];
    request(&netlink, libc::RTM_NEWROUTE, create, &default_route)
}

/// Returns an `ifinfomsg` that turns on `flags`.
fn link(index: u32, flags: i32) -> Vec<u8> {
    [0, index, flags as u32, flags as u32].map(u32::to_ne_bytes).concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [4 + value.len() as u16, kind].map(u16::to_ne_bytes).concat();
    bytes.extend(value);
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Sends one netlink message, and waits for the kernel's answer.
fn request(netlink: &OwnedFd, kind: u16, flags: i32, parts: &[Vec<u8>]) -> io::Result<()> {
    let body = parts.concat();
    let mut message = Vec::from(((NETLINK_HEADER_LENGTH + body.len()) as u32).to_ne_bytes());
    message.extend(kind.to_ne_bytes());
    message.extend(((flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes());
    message.resize(NETLINK_HEADER_LENGTH, 0);
    message.extend(body);
    rustix::net::send(netlink, &message, SendFlags::empty())?;

    // The answer is a header and an error number. The rest of it is dropped.
    let mut answer = [[0; 4]; NETLINK_HEADER_LENGTH / 4 + 1];
    rustix::net::recv(netlink, answer.as_flattened_mut(), RecvFlags::empty())?;
    match i32::from_ne_bytes(answer[NETLINK_HEADER_LENGTH / 4]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}

fn open_packet_socket() -> io::Result<OwnedFd> {
    let socket = rustix::net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::NONBLOCK, None)?;
    // The kernel lowers this to what the host allows.
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_IP as u16).to_be(),
        sll_ifindex: OUTSIDE as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the address has that length, and outlives the call.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) })?;
    Ok(socket)
}
