//! Sends plain HTTP through a proxy by naming the whole URL in the request.
//!
//! ureq would ask for a tunnel with CONNECT, which Squid and apt-cacher-ng allow only for HTTPS.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport};
use ureq::{Error, Proxy, ProxyProtocol};

#[derive(Debug, Default)]
pub struct ProxyAwareConnector(DefaultConnector);

impl Connector for ProxyAwareConnector {
    type Out = Box<dyn Transport>;

    fn connect(&self, details: &ConnectionDetails, chained: Option<()>) -> Result<Option<Self::Out>, Error> {
        let forwards = |proxy: &&Proxy| {
            let speaks_http = matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
            speaks_http && !details.needs_tls() && !proxy.is_no_proxy(details.uri)
        };
        let Some(proxy) = details.config.proxy().filter(forwards) else {
            return self.0.connect(details, chained);
        };
        let direct = ureq::Agent::config_builder()
            .proxy(None)
            .tls_config(details.config.tls_config().clone())
            .build();
        let to_proxy = ConnectionDetails {
            uri: proxy.uri(),
            addrs: details.resolver.resolve(proxy.uri(), &direct, details.timeout)?,
            config: &direct,
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        let Some(connection) = self.0.connect(&to_proxy, None)? else {
            return Ok(None);
        };
        let host = details.uri.host().unwrap_or_default();
        let origin = match details.uri.port_u16() {
            Some(port) => format!("http://{host}:{port}"),
            None => format!("http://{host}"),
        };
        Ok(Some(Box::new(Forwarding {
            connection,
            origin,
            login_header: login_header(proxy),
            is_between_requests: true,
        })))
    }
}

/// Returns a whole header line with the proxy's login, or nothing if it has none.
fn login_header(proxy: &Proxy) -> String {
    let Some(user) = proxy.username() else {
        return String::new();
    };
    let login = format!("{user}:{}", proxy.password().unwrap_or_default());
    format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login))
}

/// A connection to a proxy, for requests to one origin.
struct Forwarding {
    connection: Box<dyn Transport>,
    origin: String,
    login_header: String,
    /// Whether the next bytes to be sent begin a request.
    is_between_requests: bool,
}

/// The login is left out.
impl std::fmt::Debug for Forwarding {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Forwarding({})", self.origin)
    }
}

impl Forwarding {
    /// Puts the origin before the path in the first line of `request`, and the login after that line.
    fn rewrite(&self, request: &[u8]) -> Option<Vec<u8>> {
        let (first_line, rest) = request.split_at(memchr::memchr(b'\n', request)? + 1);
        let (method, target) = first_line.split_at(memchr::memchr(b' ', first_line)? + 1);
        Some(
            [
                method,
                self.origin.as_bytes(),
                target,
                self.login_header.as_bytes(),
                rest,
            ]
            .concat(),
        )
    }
}

impl Transport for Forwarding {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.connection.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        if !self.is_between_requests {
            return self.connection.transmit_output(amount, timeout);
        }
        self.is_between_requests = false;
        let original = self.buffers().output()[..amount].to_vec();
        let request = self.rewrite(&original).unwrap_or(original);
        for piece in request.chunks(self.buffers().output().len()) {
            self.buffers().output()[..piece.len()].copy_from_slice(piece);
            self.connection.transmit_output(piece.len(), timeout)?;
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.is_between_requests = true;
        self.connection.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.connection.is_open()
    }
}
