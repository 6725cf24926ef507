//! Accepts connections and serves them, until the intake is closed and drained.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;

use super::budget::Budget;
use super::client::Client;
use super::listener::{Address, Listener, Socket};
use super::routes;
use super::token::Token;
use super::workspaces::{Dispatcher, Fleet};
use crate::base::notice;
use crate::batch::stream::Intake;

/// How long clients get to read their last results, once all are made.
const LAST_READ_TIME: Duration = Duration::from_secs(5);
/// Bounds the connections that are not waiting for grading. A low limit on open files lowers it.
const MAX_IDLE_CONNECTIONS: u64 = 4096;
/// Bounds the head of a request, and what each connection buffers in either direction.
const BUFFER_SIZE: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Settings {
    pub address: Address,
    pub token: Option<Token>,
    pub largest_body: u64,
}

/// Serves until `intake` is closed and has no work left. Calls `on_listening` with the address to give to clients.
pub fn serve(
    intake: &Arc<Intake>,
    fleet: &Fleet,
    settings: Settings,
    on_listening: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    // The end of the runtime drops every request, which ends the threads that work on workspaces.
    let served = std::thread::scope(|scope| listen(intake, Dispatcher::start(scope, fleet), settings, on_listening));
    served.and(fleet.stop_all())
}

fn listen(
    intake: &Arc<Intake>,
    workspaces: Dispatcher,
    settings: Settings,
    on_listening: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    // Sandboxes need descriptors too, so idle connections get only a part of them.
    let most_idle = (raise_open_file_limit() / 4).min(MAX_IDLE_CONNECTIONS);
    let idle_connections = Budget::new(most_idle as usize);
    let router = routes::router(intake.clone(), settings.token, settings.largest_body, workspaces);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let listener = Listener::bind(&settings.address)?;
        on_listening(&listener.url()?)?;
        let shutdown = watch::Sender::new(());
        // A draining server goes on listening, so that it can be watched and candidates can be cancelled.
        tokio::select! {
            () = accept_all(&listener, &router, &idle_connections, &shutdown) => {}
            () = drained(intake) => {}
        }
        drop(listener);
        shutdown.send_replace(());
        if tokio::time::timeout(LAST_READ_TIME, shutdown.closed()).await.is_err() {
            notice::say("closing the connections of clients that do not read");
        }
        Ok(())
    })
}

/// Raises the limit on open files as far as it goes, since each candidate may come on a connection of its own.
fn raise_open_file_limit() -> u64 {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

async fn drained(intake: &Intake) {
    while !intake.capacity.is_closed() || intake.capacity.in_use() > 0 {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn accept_all(
    listener: &Listener,
    router: &Router,
    idle_connections: &Arc<Budget>,
    shutdown: &watch::Sender<()>,
) {
    loop {
        match listener.accept().await {
            Ok(socket) => {
                let client = Client::new(idle_connections);
                tokio::spawn(serve_connection(socket, router.clone(), client, shutdown.subscribe()));
                // A connection that this one has pushed out gives up its descriptor before the next is accepted.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::debug!(%error, "cannot accept a connection");
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }
}

async fn serve_connection(
    socket: Box<dyn Socket>,
    router: Router,
    client: Arc<Client>,
    mut shutdown: watch::Receiver<()>,
) {
    let hang_up = client.hang_up.clone();
    let service = TowerToHyperService::new(router.layer(Extension(client)));
    let connection = http1::Builder::new()
        .max_buf_size(BUFFER_SIZE)
        .serve_connection(TokioIo::new(socket), service);
    let mut connection = std::pin::pin!(connection);
    loop {
        tokio::select! {
            ended = &mut connection => {
                if let Err(error) = ended {
                    tracing::debug!(%error, "a connection has failed");
                }
                return;
            }
            () = hang_up.notified() => {
                tracing::debug!("closing a stalled connection, to make room for others");
                return;
            }
            Ok(()) = shutdown.changed() => connection.as_mut().graceful_shutdown(),
        }
    }
}
