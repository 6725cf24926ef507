//! Carries calls from the asynchronous server to threads, and their replies back.

use std::sync::{Arc, mpsc};
use std::thread::Scope;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::fleet::Fleet;
use super::operations::{self, Call, Reply};
use crate::base::cancel::Token;
use crate::server::rejection::Rejection;

const MAX_CALLS: usize = 1024;

struct Job {
    call: Call,
    token: Token,
    reply: oneshot::Sender<Result<Reply, Rejection>>,
    _permit: OwnedSemaphorePermit,
}

/// Hands calls to the threads that work on them. Those end once it has been dropped.
pub struct Dispatcher {
    jobs: mpsc::Sender<Job>,
    permits: Arc<Semaphore>,
}

/// When a client hangs up, its request is dropped, and this stops the work.
struct CancelOnDrop(Token);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Dispatcher {
    pub fn start<'s>(scope: &'s Scope<'s, '_>, fleet: &'s Fleet) -> Self {
        let (jobs, received) = mpsc::channel::<Job>();
        scope.spawn(move || {
            for job in received {
                // Without a thread, the job is dropped and its client is told so.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    let job = job;
                    let _heeding = job.token.heed();
                    let _ = job.reply.send(operations::perform(fleet, &job.call));
                });
            }
        });
        let permits = Arc::new(Semaphore::new(MAX_CALLS));
        Self { jobs, permits }
    }

    pub async fn call(&self, call: Call) -> Result<Reply, Rejection> {
        let busy = || {
            Rejection::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many calls on workspaces are under way",
            )
        };
        let guard = CancelOnDrop(Token::new().map_err(|_| busy())?);
        let (reply, replied) = oneshot::channel();
        let job = Job {
            call,
            token: guard.0.clone(),
            reply,
            _permit: self.permits.clone().try_acquire_owned().map_err(|_| busy())?,
        };
        self.jobs.send(job).map_err(|_| busy())?;
        replied.await.map_err(|_| busy())?
    }
}
