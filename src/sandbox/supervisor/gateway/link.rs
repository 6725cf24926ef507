//! The gateway's end of the sandbox's network cable, and the TCP/IP stack that answers there.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{RecvFlags, SendFlags};
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, Checksum, Device, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

use crate::sandbox::addresses::{HARDWARE_ADDRESS, MTU};

/// An Ethernet header is two addresses and the kind of the payload.
const HEADER_LENGTH: usize = 14;
const SOURCE_ADDRESS: [u8; 6] = [2, 0, 192, 0, 0, 1];
/// The kernel hands over whole runs of segments, which may pass the MTU.
pub const MAX_FRAME_LENGTH: usize = HEADER_LENGTH + (1 << 16);

/// A packet socket that carries IPv4.
pub struct Link(pub OwnedFd);

impl Link {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Returns the next packet, if one is waiting.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let (length, _) = rustix::net::recv(&self.0, &mut *buffer, RecvFlags::empty()).ok()?;
        buffer.get(HEADER_LENGTH..length)
    }

    /// Sends the packet that `write` fills in. If there is no room for it, it is lost, as on any network.
    pub fn send<T>(&self, length: usize, write: impl FnOnce(&mut [u8]) -> T) -> T {
        let mut frame = vec![0; HEADER_LENGTH + length];
        let (header, packet) = frame.split_at_mut(HEADER_LENGTH);
        let kind = (libc::ETH_P_IP as u16).to_be_bytes();
        header.copy_from_slice(&[&HARDWARE_ADDRESS[..], &SOURCE_ADDRESS, &kind].concat());
        let result = write(packet);
        let _ = rustix::net::send(&self.0, &frame, SendFlags::empty());
        result
    }

    /// Answers `packet` as a host at `address` does if nothing listens there.
    pub fn refuse(&self, address: Ipv4Addr, packet: &[u8]) {
        if let Some(mut stack) = Stack::new(self, address) {
            stack.run(self, Some(packet));
        }
    }
}

/// smoltcp, standing in for the host at one address.
pub struct Stack {
    interface: Interface,
    pub sockets: SocketSet<'static>,
    /// The stack's time counts from here, so that setting the host's clock does not disturb it.
    epoch: std::time::Instant,
}

impl Stack {
    /// Returns `None` for an address that no single host can have.
    pub fn new(link: &Link, address: Ipv4Addr) -> Option<Self> {
        if address.is_broadcast() || address.is_multicast() || address.is_unspecified() {
            return None;
        }
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let mut interface = Interface::new(config, &mut Exchange { link, arrived: None }, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(address.into(), 32)]));
        Some(Self {
            interface,
            sockets: SocketSet::new(Vec::new()),
            epoch: std::time::Instant::now(),
        })
    }

    /// Handles the packet that has `arrived`, if any, and sends all that is due.
    pub fn run(&mut self, link: &Link, arrived: Option<&[u8]>) {
        let mut device = Exchange { link, arrived };
        let now = self.now();
        self.interface.poll(now, &mut device, &mut self.sockets);
        // Each call sends one segment at most.
        while self.interface.poll_egress(now, &mut device, &mut self.sockets) != smoltcp::iface::PollResult::None {}
    }

    /// Returns how soon [`Self::run`] must be called even if nothing happens.
    pub fn delay(&mut self) -> Option<std::time::Duration> {
        self.interface.poll_delay(self.now(), &self.sockets).map(Into::into)
    }

    fn now(&self) -> Instant {
        Instant::from_micros(self.epoch.elapsed().as_micros() as i64)
    }
}

/// The device that smoltcp sees during one run.
struct Exchange<'a> {
    link: &'a Link,
    arrived: Option<&'a [u8]>,
}

struct Arrived<'a>(&'a [u8]);

impl Device for Exchange<'_> {
    type RxToken<'a>
        = Arrived<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a Link
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Arrived<'_>, &Link)> {
        Some((Arrived(self.arrived.take()?), self.link))
    }

    fn transmit(&mut self, _: Instant) -> Option<&Link> {
        Some(self.link)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU as usize;
        // The kernel leaves these checksums to the network card, and a veth pair has none.
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities.checksum.udp = Checksum::Tx;
        capabilities
    }
}

impl phy::RxToken for Arrived<'_> {
    fn consume<T, F: FnOnce(&[u8]) -> T>(self, read: F) -> T {
        read(self.0)
    }
}

impl phy::TxToken for &Link {
    fn consume<T, F: FnOnce(&mut [u8]) -> T>(self, length: usize, write: F) -> T {
        self.send(length, write)
    }
}
