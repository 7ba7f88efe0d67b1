//! A blocking JSON-RPC client of the broker's socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use parlatory_evaluator_base::limits;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Abort, Failure};

/// The error code of a candidate's fault.
const FAULT_CODE: i64 = -32000;

type Attachments = Vec<Box<[u8]>>;

/// One connection, with one call on it at a time. The policy times the calls.
pub struct Client {
    socket: BufReader<UnixStream>,
    calls: u64,
}

/// The broker writes the envelope, so only `result` is the candidate's. It stays text here.
#[derive(Deserialize)]
struct Reply<'a> {
    id: Option<u64>,
    #[serde(default)]
    attachments: Vec<usize>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<ReplyError>,
}

#[derive(Deserialize)]
struct ReplyError {
    code: i64,
    message: String,
}

impl Client {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket: BufReader::new(socket), calls: 0 }
    }

    /// Starts an episode. The seed is always 0, so it tells the candidate nothing.
    pub fn reset(&mut self) -> Result<(), Abort> {
        match self.call(&json!({"op": "reset", "seed": 0}), None) {
            Ok(_) => Ok(()),
            Err(failure) => Err(Abort::Startup(failure.into_message()?)),
        }
    }

    /// Gives the candidate's reply as JSON text, with its attachments.
    pub fn call(
        &mut self,
        request: &Value,
        attached: Option<&[u8]>,
    ) -> Result<(String, Attachments), Failure> {
        self.calls += 1;
        let frame = json!({
            "jsonrpc": "2.0",
            "id": self.calls,
            "method": "handle",
            "attachments": attached.map(<[u8]>::len).as_slice(),
            "params": {"request": request},
        });
        for part in [format!("{frame}\n").as_bytes(), attached.unwrap_or_default()] {
            self.socket.get_mut().write_all(part).map_err(Failure::broker)?;
        }

        let line = self.receive()?;
        let reply: Reply<'_> = serde_json::from_str(&line).map_err(Failure::broker)?;
        let read = |length: &usize| {
            let mut bytes = vec![0; *length].into_boxed_slice();
            self.socket.read_exact(&mut bytes).map(|()| bytes).map_err(Failure::broker)
        };
        let attachments = reply.attachments.iter().map(read).collect::<Result<_, _>>()?;
        match reply.error {
            Some(error) if error.code == FAULT_CODE => Err(Failure::candidate(error.message)),
            Some(error) => Err(Failure::broker(error.message)),
            None if reply.id != Some(self.calls) => Err(Failure::broker("a reply is out of turn")),
            // serde reads a result of `null` as no result.
            None => Ok((reply.result.map_or("null", RawValue::get).to_owned(), attachments)),
        }
    }

    fn receive(&mut self) -> Result<String, Failure> {
        let mut line = String::new();
        let mut frame = self.socket.by_ref().take(limits::FRAME_BYTES);
        frame.read_line(&mut line).map_err(Failure::broker)?;
        if line.ends_with('\n') { Ok(line) } else { Err(Failure::broker("a reply ended early")) }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::net::Shutdown;

    use super::*;

    /// A client whose broker has already said `replies`, and the broker's end of the socket.
    pub fn scripted(replies: &[Value]) -> (Client, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        for reply in replies {
            writeln!(theirs, "{reply}").unwrap();
        }
        theirs.shutdown(Shutdown::Write).unwrap();
        (Client::new(ours), theirs)
    }

    /// The requests of a client that has been dropped.
    pub fn sent(broker: UnixStream) -> Vec<Value> {
        let request =
            |line| serde_json::from_str::<Value>(line).unwrap()["params"]["request"].take();
        let frames = std::io::read_to_string(broker).unwrap();
        frames.lines().map(request).collect()
    }

    fn error(code: i64) -> Value {
        json!({"id": 1, "error": {"code": code, "message": "why"}})
    }

    #[test]
    fn only_a_fault_in_a_call_is_the_candidates() {
        let call = |replies: &[Value]| {
            let (mut client, _broker) = scripted(replies);
            client.call(&json!({"op": "f"}), None).unwrap_err()
        };
        assert_eq!(call(&[error(-32000)]), Failure::candidate("why"));
        assert_eq!(call(&[error(-32001)]), Failure::broker("why"));
        assert_eq!(
            call(&[json!({"id": 7, "result": 1})]),
            Failure::broker("a reply is out of turn")
        );
        assert_eq!(call(&[]), Failure::broker("a reply ended early"));

        let (mut client, _broker) = scripted(&[error(-32000)]);
        assert_eq!(client.reset(), Err(Abort::Startup("why".to_owned())));
    }
}
