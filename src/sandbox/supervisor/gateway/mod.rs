//! The gateway: a thread of the supervisor that carries connections between a sandbox's network and the host's.
//!
//! No packet of the sandbox reaches a real network. The gateway opens an ordinary socket for each connection that is
//! allowed, so it needs no privilege.

mod connection;
mod link;
mod names;
mod outbound;
mod policy;
mod ports;
mod stream;

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::link::Link;
use self::outbound::Outbound;
pub use self::policy::is_outside;
pub use self::ports::Port;
use self::ports::Ports;
use crate::base::cancel;
use crate::base::error::bad_input;
use crate::sandbox::sys::{self, Watch};
use crate::sandbox::{Allowed, Network, Spec};

/// How long the last bytes of a sandbox that has ended may take to get out.
const LINGER: Duration = Duration::from_secs(5);

/// Dropping it waits for the gateway, which should come after the sandbox's processes have died.
pub struct Gateway {
    pub control: GatewayControl,
    thread: Option<JoinHandle<()>>,
}

/// Changes what a running gateway lets through.
#[derive(Clone)]
pub struct GatewayControl {
    orders: mpsc::Sender<Order>,
    waker: Arc<UnixStream>,
}

type Order = Box<dyn FnOnce(&mut Traffic) + Send>;

struct Traffic {
    ports: Ports,
    outbound: Option<Outbound>,
}

impl Gateway {
    /// `keeper` is the socket that the keeper has made for the gateway.
    pub fn start(spec: &Spec, keeper: UnixStream, published: Vec<Port>) -> Result<Self> {
        let mut outbound = None;
        if spec.options.network == Network::Outbound {
            let allowed = Some(spec.reach.allowed.clone()).filter(|allowed| !allowed.is_empty());
            outbound = Some(Outbound::new(Link(sys::receive_fd(&keeper)?), allowed));
        }
        let mut ports = Ports::new(keeper, published);
        ports
            .set_allowed(&spec.reach.allowed)
            .context("cannot forward a port of the host's loopback")?;
        let (waker, woken) = UnixStream::pair()?;
        let (orders, received) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            if let Err(error) = (Traffic { ports, outbound }).serve(&woken, &received) {
                tracing::debug!(%error, "the gateway has failed");
            }
        })?;
        let waker = Arc::new(waker);
        Ok(Self {
            control: GatewayControl { orders, waker },
            thread: Some(thread),
        })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.control.waker.shutdown(Shutdown::Write);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl GatewayControl {
    pub fn set_allowed(&self, allowed: Option<Vec<Allowed>>) -> Result<()> {
        self.order(|traffic| {
            let Some(outbound) = &mut traffic.outbound else {
                return Err(bad_input!("it was not started with --net outbound"));
            };
            outbound.set_allowed(allowed.clone());
            let forwarded = traffic.ports.set_allowed(&allowed.unwrap_or_default());
            forwarded.context("cannot forward a port of the host's loopback")
        })?
    }

    pub fn unpublish(&self) -> Result<()> {
        self.order(|traffic| traffic.ports.unpublish())
    }

    /// Has the gateway's thread do `work`, and waits for that.
    fn order<T: Send + 'static>(&self, work: impl FnOnce(&mut Traffic) -> T + Send + 'static) -> Result<T> {
        let (answer, answered) = mpsc::channel();
        let _ = self
            .orders
            .send(Box::new(move |traffic| drop(answer.send(work(traffic)))));
        let _ = (&*self.waker).write_all(&[0]);
        answered.recv().context("the sandbox has ended")
    }
}

impl Traffic {
    fn serve(mut self, mut woken: &UnixStream, orders: &mpsc::Receiver<Order>) -> io::Result<()> {
        loop {
            if self.turn(Watch::readable(woken.as_fd()), None)? {
                if woken.read(&mut [0; 64])? == 0 {
                    break;
                }
                orders.try_iter().for_each(|order| order(&mut self));
            }
        }
        // A client that wrote and exited counts on its kernel to deliver the rest.
        let deadline = Instant::now() + LINGER;
        while (self.ports.is_sending() || self.outbound.as_ref().is_some_and(Outbound::is_sending))
            && cancel::signal().is_none()
            && let Some(time_left) = deadline.checked_duration_since(Instant::now())
        {
            self.turn(Watch::readable(None), Some(time_left))?;
        }
        Ok(())
    }

    /// Waits for traffic or for `other`, and carries the traffic. Returns whether `other` is ready.
    fn turn(&mut self, other: Watch, timeout: Option<Duration>) -> io::Result<bool> {
        let delay = self.outbound.as_mut().and_then(Outbound::delay);
        let mut watched = vec![other];
        watched.extend(self.ports.watched());
        let first_of_outbound = watched.len();
        watched.extend(self.outbound.iter().flat_map(Outbound::watched));
        let ready = sys::poll(&watched, delay.into_iter().chain(timeout).min())?;
        self.ports.advance(&ready[1..first_of_outbound]);
        if let Some(outbound) = &mut self.outbound {
            outbound.advance(&ready[first_of_outbound..]);
        }
        Ok(ready[0])
    }
}
