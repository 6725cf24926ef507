//! The server's routes.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{self, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Router};
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::budget::{Budget, Claim};
use super::client::Client;
use super::metrics::{self, HeldBytes, Rejections};
use super::rejection::{Rejection, json_response};
use super::token::Token;
use super::upload::Uploads;
use super::workspaces::{Call, Dispatcher};
use crate::batch::stream::{Answer, Cancellation, Intake, Line, Unavailable};

/// The memory for results that clients have not read yet.
const MAX_UNREAD_BYTES: usize = 256 << 20;

struct Server {
    intake: Arc<Intake>,
    token: Option<Token>,
    uploads: Uploads,
    unread_results: Arc<Budget>,
    rejections: Rejections,
    workspaces: Dispatcher,
}

pub fn router(intake: Arc<Intake>, token: Option<Token>, largest_body: u64, workspaces: Dispatcher) -> Router {
    let server = Arc::new(Server {
        intake,
        token,
        uploads: Uploads::new(largest_body),
        unread_results: Budget::new(MAX_UNREAD_BYTES),
        rejections: Rejections::default(),
        workspaces,
    });
    let known = "the routes are POST /score, POST /cancel, GET /metrics, GET /health and those below /workspaces";
    Router::new()
        .route("/score", post(score))
        .route("/cancel", post(cancel))
        .route("/metrics", get(metrics))
        .route("/workspaces", any(on_workspaces))
        .route("/workspaces/", any(on_workspaces))
        .route("/workspaces/{*rest}", any(on_workspaces))
        .fallback(async move || Rejection::new(StatusCode::NOT_FOUND, known))
        .layer(middleware::from_fn_with_state(server.clone(), authorise))
        .route("/health", get(health))
        .with_state(server)
}

/// Lets a request through if it has the token, and counts those that are turned down for any reason.
async fn authorise(
    State(server): State<Arc<Server>>,
    Extension(client): Extension<Arc<Client>>,
    request: extract::Request,
    next: Next,
) -> Response {
    let offered = bearer_token(request.headers()).unwrap_or_default();
    let response = if server.token.as_ref().is_none_or(|token| token.matches(offered)) {
        client.renew_claim();
        next.run(request).await
    } else {
        let reason = "send the header `Authorization: Bearer TOKEN`";
        Rejection::new(StatusCode::UNAUTHORIZED, reason).into_response()
    };
    if !response.status().is_success() {
        server.rejections.count(response.status());
    }
    response
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

async fn score(
    State(server): State<Arc<Server>>,
    Extension(client): Extension<Arc<Client>>,
    body: Body,
) -> Result<Response, Rejection> {
    let lines = server.uploads.read_lines(&server.intake, body).await?;
    let answers = enqueue(&server.intake, lines)?;
    let (sender, mut unread) = mpsc::unbounded_channel();
    tokio::spawn(collect_results(server, client, answers, sender));
    let results = futures_util::stream::poll_fn(move |context| {
        let next = std::task::ready!(unread.poll_recv(context));
        next.map(|result: UnreadResult| Ok::<_, Infallible>(result.bytes))
            .into()
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(results)).into_response())
}

/// Puts all of a request's candidates into the queue, or none. Returns the channel on which their results will come.
fn enqueue(intake: &Intake, lines: Vec<Line>) -> Result<UnboundedReceiver<Answer>, Rejection> {
    let mut requests = Vec::new();
    for line in lines {
        let Line::Request(request) = line else {
            return Err(Rejection::new(
                StatusCode::BAD_REQUEST,
                "to cancel, POST that line to /cancel",
            ));
        };
        requests.push(*request);
    }
    if requests.is_empty() {
        return Err(Rejection::new(
            StatusCode::BAD_REQUEST,
            "the body has no candidate; send one a line",
        ));
    }
    let queue = intake.capacity.size;
    let sizes: Vec<usize> = requests.iter().map(|request| request.bytes).collect();
    let permits = intake.capacity.try_acquire_all(&sizes).map_err(|why| match why {
        Unavailable::Closed => Rejection::new(StatusCode::SERVICE_UNAVAILABLE, "the server is draining"),
        Unavailable::Full if sizes.len() > queue => {
            let reason = format!("the body has over {queue} candidates; split it, or raise --queue");
            Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
        }
        Unavailable::Full => Rejection::new(
            StatusCode::TOO_MANY_REQUESTS,
            "the queue is full; none of these was taken",
        ),
    })?;
    let (sender, answers) = mpsc::unbounded_channel();
    for (request, permit) in requests.into_iter().zip(permits) {
        intake.backlog.add(request, permit, &sender);
    }
    Ok(answers)
}

struct UnreadResult {
    bytes: Vec<u8>,
    _claim: Claim,
}

impl AsRef<[u8]> for UnreadResult {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Takes each result out of the queue as soon as it is made, and keeps it until the client reads it.
///
/// If the client hangs up, this cancels the candidates that it is still owed.
async fn collect_results(
    server: Arc<Server>,
    client: Arc<Client>,
    mut answers: UnboundedReceiver<Answer>,
    unread: UnboundedSender<UnreadResult>,
) {
    let _awaiting = client.await_results();
    loop {
        let answer = tokio::select! {
            answer = answers.recv() => answer,
            () = unread.closed() => {
                answers.close();
                server.intake.backlog.cancel_abandoned();
                return;
            }
        };
        let Some(Answer { line, .. }) = answer else {
            return;
        };
        let claim = server.unread_results.claim(line.len(), &client.hang_up);
        let _ = unread.send(UnreadResult {
            bytes: line.into(),
            _claim: claim,
        });
    }
}

async fn cancel(State(server): State<Arc<Server>>, body: Body) -> Result<Response, Rejection> {
    let lines = server.uploads.read_lines(&server.intake, body).await?;
    let most = server.intake.capacity.size;
    // An index counts within one request, so here it would name the candidates of other clients too.
    let are_all_by_id = lines
        .iter()
        .all(|line| matches!(line, Line::Cancel(Cancellation::Id(_))));
    if !are_all_by_id || !(1..=most).contains(&lines.len()) {
        let reason = format!("send 1 to {most} lines like {{\"cancel\": ID}}");
        return Err(Rejection::new(StatusCode::BAD_REQUEST, reason));
    }
    let mut cancelled = 0;
    for line in &lines {
        if let Line::Cancel(which) = line {
            cancelled += server.intake.backlog.cancel(which);
        }
    }
    Ok(json_response(StatusCode::OK, &json!({"cancelled": cancelled})))
}

async fn on_workspaces(
    State(server): State<Arc<Server>>,
    Extension(client): Extension<Arc<Client>>,
    request: extract::Request,
) -> Result<Response, Rejection> {
    let (head, body) = request.into_parts();
    let call = Call {
        method: head.method,
        path: head.uri.path()["/workspaces".len()..].to_owned(),
        body: server.uploads.read_bytes(body).await?,
        is_draining: server.intake.capacity.is_closed(),
    };
    let _awaiting = client.await_results();
    let reply = server.workspaces.call(call).await?;
    let unread = UnreadResult {
        _claim: server.unread_results.claim(reply.body.len(), &client.hang_up),
        bytes: reply.body,
    };
    Ok(([(CONTENT_TYPE, reply.content_type)], Bytes::from_owner(unread)).into_response())
}

async fn metrics(State(server): State<Arc<Server>>) -> Response {
    let held = HeldBytes {
        uploads: server.uploads.memory.in_use(),
        unread_results: server.unread_results.in_use(),
    };
    let text = metrics::render(&server.intake, &server.rejections, held);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

/// Answers 200 exactly when `/score` would take a candidate.
async fn health(State(server): State<Arc<Server>>) -> Response {
    let (code, status) = match server.intake.capacity.availability() {
        Ok(()) => (StatusCode::OK, "serving"),
        Err(Unavailable::Full) => (StatusCode::SERVICE_UNAVAILABLE, "full"),
        Err(Unavailable::Closed) => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
    };
    json_response(code, &json!({"status": status}))
}
