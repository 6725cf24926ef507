//! `proofbox serve`.

mod access;
mod metrics;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use access::{AccessFlags, Listener};
use anyhow::Result;
use routes::Server;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::score::{self, Intake};
use super::{print, signals};
use crate::base::notice;
use crate::base::units::parse_size;
use crate::store::Store;

/// How long clients get to read their last records, once all are made.
const FAREWELL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "serve")]
pub struct Arguments {
    #[command(flatten)]
    access: AccessFlags,
    /// The largest request
    #[arg(long, default_value = "64M", value_name = "SIZE", value_parser = parse_size)]
    max_body: u64,
    #[command(flatten)]
    scoring: score::Arguments,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let token = arguments.access.token()?;
    // A connection for each candidate must not leave the sandboxes short of descriptors.
    let most_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most_files,
            maximum: most_files,
        },
    );
    score::with_intake(store, &arguments.scoring, |intake| {
        let room = intake.room.clone();
        signals::on_terminate(move || {
            room.close();
            notice::say("draining: no more candidates are taken; another signal stops those that were");
        });
        let routes = Server::new(intake.clone(), token, arguments.max_body).routes();
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async {
                let (listener, address, _socket_file) = arguments.access.listen()?;
                print(&format!("{address}\n"))?;
                let serving = async {
                    let drained = drained(intake.clone());
                    match listener {
                        Listener::Unix(listener) => axum::serve(listener, routes).with_graceful_shutdown(drained).await,
                        Listener::Tcp(listener) => {
                            // Records are small, and each is wanted at once.
                            let listener =
                                axum::serve::ListenerExt::tap_io(listener, |tcp| drop(tcp.set_nodelay(true)));
                            axum::serve(listener, routes).with_graceful_shutdown(drained).await
                        }
                    }
                };
                let overdue = async {
                    drained(intake.clone()).await;
                    tokio::time::sleep(FAREWELL).await;
                };
                tokio::select! {
                    served = serving => served?,
                    () = overdue => notice::say("closing the connections of clients that do not read"),
                }
                Ok(0)
            })
    })
}

/// Until then the server goes on listening, so that it can be watched and candidates can be cancelled.
async fn drained(intake: Arc<Intake>) {
    let has_work = || {
        let status = intake.backlog.status();
        status.waiting + status.running > 0
    };
    while !intake.room.is_closed() || has_work() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
