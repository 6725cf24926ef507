//! The server's routes. See docs/scoring.md.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::StreamExt;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use super::access::Token;
use super::metrics::{self, Rejections};
use crate::base::units::show_size;
use crate::batch::stream::{Answer, Entry, Line, NoRoom};
use crate::cli::score::Intake;

/// With `--max-body`, this bounds the memory of requests that have no seats yet.
const UPLOADS_AT_ONCE: usize = 8;
const UPLOAD_TIME: Duration = Duration::from_secs(60);
const RETRY_SECONDS: u16 = 2;

pub struct Server {
    intake: Arc<Intake>,
    token: Option<Token>,
    largest_body: u64,
    uploads: Semaphore,
    rejections: Rejections,
}

struct Rejection(StatusCode, String);

type Shared = State<Arc<Server>>;

impl Server {
    pub fn new(intake: Arc<Intake>, token: Option<Token>, largest_body: u64) -> Self {
        Self {
            intake,
            token,
            largest_body,
            uploads: Semaphore::new(UPLOADS_AT_ONCE),
            rejections: Default::default(),
        }
    }

    pub fn routes(self) -> Router {
        let server = Arc::new(self);
        let known = "the routes are POST /score, POST /cancel, GET /metrics and GET /health";
        Router::new()
            .route("/score", post(score))
            .route("/cancel", post(cancel))
            .route("/metrics", get(metrics))
            .fallback(async || Rejection(StatusCode::NOT_FOUND, known.into()))
            .layer(middleware::from_fn_with_state(server.clone(), guard))
            .route("/health", get(health))
            .with_state(server)
    }

    /// No more than one line past those that could ever be seated.
    async fn lines(self: &Arc<Self>, body: Body) -> Result<Vec<Line>, Rejection> {
        let _upload = self.uploads.acquire().await;
        let late = |_| {
            Rejection(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body took over {UPLOAD_TIME:?} to arrive"),
            )
        };
        let bytes = tokio::time::timeout(UPLOAD_TIME, self.receive(body))
            .await
            .map_err(late)??;
        let intake = self.intake.clone();
        let parsed = tokio::task::spawn_blocking(move || parse(&intake, &bytes)).await;
        parsed.map_err(|error| Rejection(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }

    async fn receive(&self, body: Body) -> Result<Vec<u8>, Rejection> {
        let (mut chunks, mut kept) = (body.into_data_stream(), Some(Vec::new()));
        // Too large a body is read to its end and dropped: most clients look at no answer before they have sent all.
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| Rejection(StatusCode::BAD_REQUEST, error.to_string()))?;
            kept = kept.filter(|bytes| (bytes.len() + chunk.len()) as u64 <= self.largest_body);
            kept.iter_mut().for_each(|bytes| bytes.extend_from_slice(&chunk));
        }
        kept.ok_or_else(|| {
            let limit = show_size(self.largest_body);
            Rejection(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over {limit}; split it, or raise --max-body"),
            )
        })
    }
}

/// JSON Lines, a JSON list, or one object in any layout.
fn parse(intake: &Intake, body: &[u8]) -> Vec<Line> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let most = intake.room.seats + 1;
    let item = |(index, item): (usize, &RawValue)| {
        intake
            .parser
            .parse(&format!("item {}", index + 1), index, item.get().as_bytes())
    };
    let items = serde_json::from_slice::<Vec<&RawValue>>(body);
    match items.or_else(|_| serde_json::from_slice(body).map(|only| vec![only])) {
        Ok(items) => items.into_iter().take(most).enumerate().map(item).collect(),
        Err(_) => intake.parser.read(body).take(most).flatten().collect(),
    }
}

async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let header = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let offered = header
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token);
    let response = match server.token.as_ref().is_none_or(|token| token.is(offered.trim())) {
        true => next.run(request).await,
        false => Rejection(
            StatusCode::UNAUTHORIZED,
            "send the header `Authorization: Bearer TOKEN`".into(),
        )
        .into_response(),
    };
    server.rejections.note(response.status());
    response
}

async fn score(State(server): Shared, body: Body) -> Result<Response, Rejection> {
    let entry = |line| match line {
        Line::Entry(entry) => Ok(*entry),
        Line::Cancel(_) => Err(Rejection(
            StatusCode::BAD_REQUEST,
            "to cancel, POST that line to /cancel".into(),
        )),
    };
    let entries: Vec<Entry> = server
        .lines(body)
        .await?
        .into_iter()
        .map(entry)
        .collect::<Result<_, _>>()?;
    let Intake { room, backlog, .. } = &*server.intake;
    if entries.is_empty() {
        return Err(Rejection(
            StatusCode::BAD_REQUEST,
            "the body has no candidate; send one a line".into(),
        ));
    }
    let sizes: Vec<usize> = entries.iter().map(|entry| entry.bytes).collect();
    let seats = room.take_seats(&sizes).map_err(|why| match why {
        NoRoom::Closed => Rejection(StatusCode::SERVICE_UNAVAILABLE, "the server is draining".into()),
        NoRoom::Full if sizes.len() > room.seats => Rejection(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!(
                "the body has over {} candidates; split it, or raise --queue",
                room.seats
            ),
        ),
        NoRoom::Full => Rejection(
            StatusCode::TOO_MANY_REQUESTS,
            "the queue is full; none of these was taken".into(),
        ),
    })?;
    let (reply, answers) = mpsc::unbounded_channel();
    entries
        .into_iter()
        .zip(seats)
        .for_each(|(entry, seat)| backlog.add(entry, seat, &reply));
    let mut client = Client {
        answers,
        owed: sizes.len(),
        intake: server.intake.clone(),
    };
    let records = futures_util::stream::poll_fn(move |context| client.next_record(context));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(records)).into_response())
}

/// Dropped with its connection, which cancels what it is still owed.
struct Client {
    answers: mpsc::UnboundedReceiver<Answer>,
    owed: usize,
    intake: Arc<Intake>,
}

impl Client {
    fn next_record(&mut self, context: &mut std::task::Context) -> std::task::Poll<Option<Result<String, Infallible>>> {
        self.answers.poll_recv(context).map(|answer| {
            let answer = answer?;
            self.owed -= 1;
            Some(Ok(answer.line))
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.owed > 0 {
            self.answers.close();
            self.intake.backlog.cancel_abandoned();
        }
    }
}

async fn cancel(State(server): Shared, body: Body) -> Result<Response, Rejection> {
    let id = |line| if let Line::Cancel(id) = line { Some(id) } else { None };
    let ids: Option<Vec<Value>> = server.lines(body).await?.into_iter().map(id).collect();
    let most = server.intake.room.seats;
    let wrong = || {
        Rejection(
            StatusCode::BAD_REQUEST,
            format!("send 1 to {most} lines like {{\"cancel\": ID}}"),
        )
    };
    let ids = ids.filter(|ids| (1..=most).contains(&ids.len())).ok_or_else(wrong)?;
    let cancelled: usize = ids.iter().map(|id| server.intake.backlog.cancel(id)).sum();
    Ok(json_response(StatusCode::OK, json!({"cancelled": cancelled})))
}

async fn metrics(State(server): Shared) -> Response {
    let text = metrics::text(&server.intake, &server.rejections);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

async fn health(State(server): Shared) -> Response {
    match server.intake.room.is_closed() {
        false => json_response(StatusCode::OK, json!({"status": "serving"})),
        true => json_response(StatusCode::SERVICE_UNAVAILABLE, json!({"status": "draining"})),
    }
}

fn json_response(status: StatusCode, body: Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let mut response = json_response(self.0, json!({"reason": self.1}));
        response.headers_mut().extend(match self.0 {
            StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, RETRY_SECONDS.into())),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        });
        response
    }
}
