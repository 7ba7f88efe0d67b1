//! The HTTP front: `/run_code`, `/grade` and `/v1/ping`, beneath a secret first part of the path.

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parlatory_common::{Error, Result, Step, signals};
use serde_json::{Value, json};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use crate::Pool;
use crate::run_code::{RunCode, sandbox_error};
use crate::service::{GradeRequest, Job, invalid, parse};

const MAX_BODY_BYTES: usize = 32 << 20;
/// Of all the requests that are being read, waiting or running.
const MAX_HELD_BYTES: usize = 512 << 20;
const MAX_CONNECTIONS: usize = 2048;
/// So many more are accepted only to be told that the server is busy.
const MAX_REFUSED_CONNECTIONS: usize = 256;
/// For a request's head, which also ends an idle connection, and again for its body.
const READ_TIME: Duration = Duration::from_secs(8);
const GRADE_PATIENCE: Duration = Duration::from_secs(18);

type Answer = (StatusCode, Value);

struct Front {
    pool: Arc<Pool<Job>>,
    /// Hashes are compared in constant time.
    token: blake3::Hash,
    held_bytes: Semaphore,
}

/// Returns at a signal.
pub fn serve(pool: &Arc<Pool<Job>>, listener: TcpListener, token: &str) -> Result<()> {
    let step = "start the HTTP server";
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().step(step)?;
    let _inside = runtime.enter();
    // The default backlog would drop a trainer's burst of connections.
    rustix::net::listen(&listener, 4096).step(step)?;
    listener.set_nonblocking(true).step(step)?;
    let listener = tokio::net::TcpListener::from_std(listener).step(step)?;
    let signal = signals::catch()?.try_clone().and_then(UnixStream::from_std).step(step)?;
    let (token, held_bytes) = (blake3::hash(token.as_bytes()), Semaphore::new(MAX_HELD_BYTES));
    let front = Arc::new(Front { pool: Arc::clone(pool), token, held_bytes });
    // Half of the descriptors are left for the jails.
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let most = (MAX_CONNECTIONS + MAX_REFUSED_CONNECTIONS)
        .min(descriptors.map_or(usize::MAX, |it| it as usize / 2));
    let places = Arc::new(Semaphore::new(most));
    let accept = async {
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let is_refused = places.available_permits() < MAX_REFUSED_CONNECTIONS.min(most / 8);
            let front = Arc::clone(&front);
            tokio::spawn(async move {
                front.connection(stream, is_refused).await;
                drop(place);
            });
        }
    };
    runtime.block_on(async {
        tokio::select! {
            _ = signal.readable() => {}
            () = accept => {}
        }
    });
    Ok(())
}

fn refusal(status: StatusCode, detail: impl ToString) -> Answer {
    (status, json!({"detail": detail.to_string()}))
}

/// This is the only status that verl tries again.
fn overloaded() -> Answer {
    refusal(StatusCode::GATEWAY_TIMEOUT, "the server is overloaded; try again")
}

/// Cancels a job whose client has gone.
struct Ticket<'a>(&'a Pool<Job>, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.cancel(self.1);
    }
}

impl Front {
    async fn connection(&self, stream: TcpStream, is_refused: bool) {
        _ = stream.set_nodelay(true);
        let service = service_fn(|request| async move {
            let (status, body) =
                self.answer(request, is_refused).await.unwrap_or_else(|refusal| refusal);
            let mut response = Response::new(Full::new(Bytes::from(body.to_string())));
            *response.status_mut() = status;
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            Ok::<_, Infallible>(response)
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(READ_TIME);
        server.max_buf_size(64 << 10).keep_alive(!is_refused);
        if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!(%error, "a connection ended");
        }
    }

    async fn answer(&self, request: Request<Incoming>, is_refused: bool) -> Result<Answer, Answer> {
        let (began, (head, body)) = (Instant::now(), request.into_parts());
        let (token, path) = head.uri.path().trim_matches('/').split_once('/').unwrap_or_default();
        let is_known = blake3::hash(token.as_bytes()) == self.token;
        let is_run_code = match (path.trim_start_matches('/'), head.method) {
            ("v1/ping", Method::GET) if is_known => return Ok((StatusCode::OK, "pong".into())),
            ("run_code", Method::POST) if is_known => true,
            ("grade", Method::POST) if is_known => false,
            ("v1/ping" | "run_code" | "grade", _) if is_known => {
                return Err(refusal(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "only /v1/ping takes GET; use POST",
                ));
            }
            _ => {
                let advice =
                    "put /run_code or /grade after the whole URL that `parlatory serve` printed";
                return Err(refusal(StatusCode::NOT_FOUND, advice));
            }
        };

        let size = body.size_hint().exact().map_or(MAX_BODY_BYTES, |it| it as usize);
        let is_large = size > MAX_BODY_BYTES;
        let held = self.held_bytes.try_acquire_many(size.min(MAX_BODY_BYTES) as u32);
        let too_large = || refusal(StatusCode::PAYLOAD_TOO_LARGE, "a body may have at most 32 MiB");
        if is_large || is_refused || held.is_err() {
            // Most clients read no answer until they have sent everything.
            if size <= 4 * MAX_BODY_BYTES {
                _ = timeout_at(began + READ_TIME, discard(body)).await;
            }
            return Err(if is_large { too_large() } else { overloaded() });
        }
        let bytes = match timeout_at(began + READ_TIME, Limited::new(body, size).collect()).await {
            Ok(Ok(collected)) => collected.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(error)) => return Err(refusal(StatusCode::BAD_REQUEST, error)),
            Err(_) => return Err(overloaded()),
        };

        let job = match is_run_code {
            true => parse(&bytes).map(|it: RunCode| (it.patience(), Job::RunCode(it))),
            false => parse(&bytes).and_then(|it: GradeRequest| match it.package {
                Some(_) => Err(invalid("package: no file of the server can be named")),
                None => Ok((GRADE_PATIENCE, Job::Grade(it))),
            }),
        };
        drop(bytes);
        let answer = match job {
            Ok((patience, job)) => self.wait(job, began + patience).await,
            Err(error) => Err(error),
        };
        Ok(match answer {
            Ok(value) => (StatusCode::OK, value),
            Err(Error::Interrupted) => overloaded(),
            Err(error @ Error::Invalid(_)) => refusal(StatusCode::UNPROCESSABLE_ENTITY, error),
            Err(error) if is_run_code => (StatusCode::OK, sandbox_error(&error.to_string())),
            Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, error),
        })
    }

    /// A job that has not begun by the `deadline` is interrupted.
    async fn wait(&self, job: Job, deadline: Instant) -> Result<Value> {
        let (sender, mut answer) = oneshot::channel();
        let ticket = self.pool.submit(job, |result| _ = sender.send(result));
        let ticket = Ticket(&self.pool, ticket.ok_or(Error::Interrupted)?);
        let answer = match timeout_at(deadline, &mut answer).await {
            Ok(answer) => answer,
            Err(_) => {
                self.pool.withdraw(ticket.1);
                answer.await
            }
        };
        answer.unwrap_or(Err(Error::Interrupted))
    }
}

async fn discard(mut body: Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}
