//! Sets up a sandbox's own loopback.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use rustix::net::{AddressFamily, SocketType};

use crate::sandbox::Network;

/// With `AI_ADDRCONFIG`, glibc resolves `localhost` for IPv4 only if the machine has an address besides 127.0.0.1.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
/// Tests of timeouts, such as those of Python's requests, connect to one of these 256 addresses and expect no answer.
const SILENT_NETWORK: Ipv4Addr = Ipv4Addr::new(10, 255, 255, 0);

pub fn set_up(network: Network) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut request = interface_request("lo");
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: SIOCSIFFLAGS reads only the request's name and flags.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) })?;

    let mut request = interface_request("lo:1");
    request.ifr_ifru.ifru_addr = socket_address(SECOND_ADDRESS);
    // SAFETY: SIOCSIFADDR reads only the request's name and address.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR, &request) })?;

    if network == Network::None {
        route_to_loopback(&socket, SILENT_NETWORK)?;
    }
    Ok(())
}

/// The loopback drops packets for an address that is not its own, so a connection waits instead of failing at once.
fn route_to_loopback(socket: &OwnedFd, network: Ipv4Addr) -> io::Result<()> {
    // SAFETY: a zeroed rtentry is valid.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = socket_address(network);
    route.rt_genmask = socket_address(Ipv4Addr::new(255, 255, 255, 0));
    route.rt_flags = libc::RTF_UP;
    // The kernel copies a whole interface name from this pointer.
    let mut device = interface_request("lo").ifr_name;
    route.rt_dev = device.as_mut_ptr();
    // SAFETY: SIOCADDRT reads the route and the name that it points to, and both outlive the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT, &route) })?;
    Ok(())
}

fn interface_request(name: &str) -> libc::ifreq {
    // SAFETY: a zeroed ifreq is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *place = byte as _;
    }
    request
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    // The first two bytes are the port.
    let mut data = [0; 14];
    data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
    libc::sockaddr {
        sa_family: libc::AF_INET as _,
        sa_data: data,
    }
}
