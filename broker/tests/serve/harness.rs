//! A broker, and the test's handles on everything around it.
//!
//! The test writes every line on both sides, so it fixes the order of events and never sleeps.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use parlatory_broker::{
    Body, Call, Candidate, Channel, Cost, Death, End, FaultKind, OnFault, ProcessRequest, Resets,
    Rules, Seed, SharedBuffer, Stop, Summary, Transcript, serve,
};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

/// Turns a deadlock into a failure.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(120);

pub const PING: &str = r#"{"op":"ping"}"#;

/// Rules that declare `seeds`, and limit nothing else.
pub fn declared(seeds: &[u64]) -> Rules {
    Rules {
        ceiling: 1000,
        resets: Resets::Declared(seeds.iter().copied().map(Seed::from).collect()),
        reset_timeout: None,
        call_timeout: None,
        longest_call: None,
        on_fault: OnFault::Episode,
    }
}

pub fn frame(request: &str) -> String {
    envelope(&format!(r#""request":{request}"#))
}

pub fn timed(seconds: f64) -> String {
    envelope(&format!(r#""request":{PING},"timeout_seconds":{seconds:e}"#))
}

pub fn reset(seed: u64) -> String {
    frame(&format!(r#"{{"op":"reset","seed":{seed}}}"#))
}

fn envelope(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"handle","params":{{{params}}}}}"#) + "\n"
}

/// The frame that carries `value` to the evaluator.
pub fn result(value: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"result":{value}}}"#) + "\n"
}

/// A JSON string of `length` bytes.
pub fn string(length: usize) -> String {
    format!("\"{}\"", "x".repeat(length - 2))
}

pub fn death(kind: FaultKind) -> Death {
    Death { kind, summary: "in short".into(), detail: "at length".into() }
}

/// The test's end of a connection, or of a worker's channel.
pub struct Peer(BufReader<UnixStream>);

impl Peer {
    pub async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// Empty once the broker has closed its end.
    pub async fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        line
    }

    /// Waits until the next line has begun to arrive, and leaves it unread.
    pub async fn peek(&mut self) {
        assert!(!self.0.fill_buf().await.unwrap().is_empty());
    }

    pub async fn close(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    /// Reads an error with this code, and gives the whole reply.
    pub async fn error(&mut self, code: i32) -> Value {
        let reply: Value = serde_json::from_str(&self.line().await).unwrap();
        assert_eq!(reply["error"]["code"], code, "{reply}");
        reply
    }

    /// Reads a fault of this kind, and gives its message.
    pub async fn fault(&mut self, kind: &str) -> String {
        let reply = self.error(-32000).await;
        assert_eq!(reply["error"]["data"]["kind"], kind, "{reply}");
        reply["error"]["message"].as_str().unwrap().to_owned()
    }
}

/// The process of one episode.
pub struct Process {
    pub channel: Peer,
    buffer: File,
    deaths: mpsc::UnboundedSender<Death>,
}

/// What the host says when the broker asks.
#[derive(Default)]
pub struct Host {
    pub over_limit: Option<Death>,
    pub cannot_start: bool,
    /// How many executions have begun. One with arguments never ends.
    pub executions: usize,
    /// The transcript fails once, when it holds this many calls.
    pub transcript_fails_at: Option<usize>,
}

pub struct Harness {
    socket: PathBuf,
    started: mpsc::UnboundedReceiver<Process>,
    process: Option<Process>,
    /// The id of the call that the worker was last asked.
    asked: String,
    pub host: Rc<RefCell<Host>>,
}

impl Harness {
    pub async fn connect(&self) -> Peer {
        Peer(BufReader::new(UnixStream::connect(&self.socket).await.unwrap()))
    }

    /// Sends `text` on a new connection.
    pub async fn send(&self, text: &str) -> Peer {
        let mut evaluator = self.connect().await;
        evaluator.send(text).await;
        evaluator
    }

    /// Sends `text` and hangs up, without giving the broker a turn.
    pub fn send_unnoticed(&self, text: &str) {
        let mut stream = std::os::unix::net::UnixStream::connect(&self.socket).unwrap();
        io::Write::write_all(&mut stream, text.as_bytes()).unwrap();
    }

    /// Plays a whole reset on a new connection.
    pub async fn reset(&mut self, seed: u64) -> Peer {
        let mut evaluator = self.send(&reset(seed)).await;
        self.next_episode().await;
        let request = self.asked().await;
        assert_eq!(request, format!(r#"{{"op":"reset","seed":{seed}}}"#));
        self.answer("null").await;
        assert_eq!(evaluator.line().await, result("null"));
        evaluator
    }

    /// Plays a whole call that succeeds.
    pub async fn ping(&mut self, evaluator: &mut Peer) {
        self.begin_ping(evaluator).await;
        self.answer("true").await;
        assert_eq!(evaluator.line().await, result("true"));
    }

    /// Leaves a call in flight.
    pub async fn begin_ping(&mut self, evaluator: &mut Peer) {
        evaluator.send(&frame(PING)).await;
        assert_eq!(self.asked().await, PING);
    }

    pub async fn next_episode(&mut self) {
        self.process = self.started.recv().await;
    }

    pub fn worker(&mut self) -> &mut Peer {
        &mut self.process.as_mut().unwrap().channel
    }

    pub fn buffer(&self) -> &File {
        &self.process.as_ref().unwrap().buffer
    }

    /// Reads the worker's next request.
    pub async fn asked(&mut self) -> String {
        let line = self.worker().line().await;
        let members = line.strip_prefix(r#"{"id":"#).unwrap();
        let (id, request) = members.split_once(r#","request":"#).unwrap();
        self.asked = id.to_owned();
        request.strip_suffix("}\n").unwrap().to_owned()
    }

    pub async fn answer(&mut self, value: &str) {
        self.reply(&format!(r#""result":{value}"#)).await;
    }

    /// Writes the worker's line, with the right id and then `members`.
    pub async fn reply(&mut self, members: &str) {
        let line = format!("{{\"id\":{},{members}}}\n", self.asked);
        self.worker().send(&line).await;
    }

    /// Ends the process. Its channel stays open, as if a child held it.
    pub fn kill(&self, kind: FaultKind) {
        let process = self.process.as_ref().unwrap();
        process.deaths.send(death(kind)).unwrap();
    }
}

/// Holds the broker to the promises that the `Candidate` trait makes.
struct FakeCandidate {
    started: mpsc::UnboundedSender<Process>,
    live: Option<mpsc::UnboundedReceiver<Death>>,
    dead: bool,
    starts: Vec<Seed>,
    host: Rc<RefCell<Host>>,
}

impl Candidate for FakeCandidate {
    async fn start(&mut self, seed: &Seed) -> io::Result<Channel> {
        assert!(self.live.is_none(), "two episodes at once");
        if self.host.borrow().cannot_start {
            return Err(io::Error::other("no jail"));
        }
        let (ours, theirs) = UnixStream::pair()?;
        let (deaths, live) = mpsc::unbounded_channel();
        let channel = Peer(BufReader::new(ours));
        let buffer = SharedBuffer::new()?;
        self.started
            .send(Process { channel, buffer: OwnedFd::from(buffer.reopen()?).into(), deaths })
            .unwrap();
        (self.live, self.dead) = (Some(live), false);
        self.starts.push(seed.clone());
        Channel::worker(theirs.into_std()?, buffer)
    }

    async fn died(&mut self) -> io::Result<Death> {
        assert!(!self.dead, "asked again after a death");
        let death = self.live.as_mut().unwrap().recv().await;
        self.dead = true;
        Ok(death.unwrap())
    }

    fn over_limit(&mut self) -> Option<Death> {
        assert!(self.live.is_some(), "asked between episodes");
        self.host.borrow_mut().over_limit.take()
    }

    async fn stop(&mut self) -> io::Result<()> {
        assert!(self.live.take().is_some(), "stopped twice");
        Ok(())
    }

    async fn serve_process(
        &mut self,
        _: u64,
        request: ProcessRequest,
        _: Option<Duration>,
    ) -> io::Result<Body> {
        self.host.borrow_mut().executions += 1;
        match request {
            ProcessRequest::Execute(it) if !it.args.is_empty() => std::future::pending().await,
            _ => Ok("0".into()),
        }
    }

    fn process_cost(&mut self) -> Cost {
        Cost::default()
    }

    fn kill_process(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Recorder(Vec<Call>, Rc<RefCell<Host>>);

impl Transcript for Recorder {
    async fn record(&mut self, call: Call) -> io::Result<()> {
        let fails_at = &mut self.1.borrow_mut().transcript_fails_at;
        if fails_at.take_if(|&mut at| at == self.0.len()).is_some() {
            return Err(io::Error::other("no space"));
        }
        assert_eq!(call.index, self.0.len() as u64, "a gap in the transcript");
        self.0.push(call);
        Ok(())
    }
}

/// What a run left.
pub struct Run {
    pub summary: Summary,
    pub calls: Vec<Call>,
    /// The seed of each process that was started.
    pub starts: Vec<Seed>,
}

impl Run {
    pub fn faults(&self) -> Vec<(u64, FaultKind)> {
        let faults = self.summary.faults.iter();
        faults.map(|fault| (fault.episode, fault.kind)).collect()
    }

    /// Asserts that the evaluator kept every rule, and that these were the only faults.
    #[track_caller]
    pub fn assert_completed(&self, faults: &[(u64, FaultKind)]) {
        let Summary { end, unmet, .. } = &self.summary;
        assert!(matches!(end, End::Stopped(Stop::EvaluatorExited)), "{end:?}");
        assert_eq!(*unmet, None);
        assert_eq!(self.faults(), faults);
    }
}

/// Serves while `script` plays the evaluator, which then exits.
pub async fn run(rules: Rules, script: impl AsyncFnOnce(&mut Harness)) -> Run {
    run_until(Stop::EvaluatorExited, rules, script).await
}

/// Serves while `script` plays, and then stops the broker with `stop`.
pub async fn run_until(stop: Stop, rules: Rules, script: impl AsyncFnOnce(&mut Harness)) -> Run {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    let (sender, started) = mpsc::unbounded_channel();
    let host = Rc::<RefCell<Host>>::default();
    let mut transcript = Recorder(Vec::new(), host.clone());
    let mut candidate = FakeCandidate {
        started: sender,
        live: None,
        dead: false,
        starts: Vec::new(),
        host: host.clone(),
    };
    let mut harness = Harness { socket, started, process: None, asked: String::new(), host };

    let (stopper, stopped) = oneshot::channel();
    let stopped = async { stopped.await.unwrap() };
    let broker = serve(listener, rules, &mut candidate, &mut transcript, dir.path(), stopped);
    let play = async {
        script(&mut harness).await;
        // The run may have ended by itself.
        let _ = stopper.send(stop);
    };
    let both = async { tokio::join!(broker, play) };
    let (summary, ()) = tokio::time::timeout(DEADLOCK_TIMEOUT, both).await.unwrap();

    assert!(candidate.live.is_none(), "an episode outlived the run");
    if !matches!(summary.end, End::Host(_)) {
        assert_eq!(transcript.0.len() as u64, summary.calls);
    }
    Run { summary, calls: transcript.0, starts: candidate.starts }
}
