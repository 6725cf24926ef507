//! The addresses of a sandbox's network, and the ports by which the host reaches it.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The sandbox's address on an outbound network. This block is set aside for use within one host, and never routed.
pub(super) const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
pub(super) const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
pub(super) const HARDWARE_ADDRESS: [u8; 6] = [2, 0, 192, 0, 0, 2];
/// Every packet costs the gateway a system call, so they are large.
pub(super) const MTU: u32 = 16000;

/// A port of the host's loopback that leads to one of the sandbox's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// In a spec, 0 asks for any free port.
    pub host_port: u16,
    pub port: u16,
}

impl FromStr for Published {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let parts: Vec<&str> = text.strip_suffix("/tcp").unwrap_or(&text).split(':').collect();
        let (host_port, port) = match parts[..] {
            [port] | ["127.0.0.1" | "localhost", "", port] => ("0", port),
            [host_port, port] | ["127.0.0.1" | "localhost", host_port, port] => (host_port, port),
            [_, _, _] => return Err("ports are published on 127.0.0.1 only; leave out the address"),
            _ => ("", ""),
        };
        match (host_port.parse(), port.parse::<NonZeroU16>()) {
            (Ok(host_port), Ok(port)) => Ok(Self {
                host_port,
                port: port.get(),
            }),
            _ => Err("write one TCP port like 8000, or like 9000:8000 to choose the host's port"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_written_as_for_docker() {
        for (text, host_port, port) in [
            ("80", 0, 80),
            ("9000:80/TCP", 9000, 80),
            ("127.0.0.1:9000:80", 9000, 80),
            ("127.0.0.1::80", 0, 80),
        ] {
            assert_eq!(text.parse(), Ok(Published { host_port, port }));
        }
        for text in ["", "0", "80/udp", "0.0.0.0:80:80", "80-90", "70000:80", "1:2:3:4"] {
            assert!(text.parse::<Published>().is_err(), "{text}");
        }
    }
}
