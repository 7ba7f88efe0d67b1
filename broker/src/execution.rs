//! The requests and the result of the methods that run a program as a whole process.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::body::REFERENCE_KEY;
use crate::{Body, Method, shorten};

/// The most that a result carries of output and files together. As base64 it still fits a frame.
pub const MAX_RESULT_BYTES: usize = 40 << 20;
/// The most standard output that a process can be allowed.
const MAX_OUTPUT_BYTES: usize = 32 << 20;
/// The most files in either direction, and the length of the longest path.
pub const MAX_FILES: usize = 1000;
pub const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;
/// As JSON. They travel to the jail in one packet.
const MAX_ARGUMENT_BYTES: usize = 48 << 10;
/// Less than this is not worth an attachment, and output of this size stays readable in a transcript.
const SMALL_BYTES: usize = 4 << 10;

/// A call of `execute` or `interact`.
#[derive(Debug, PartialEq)]
pub enum ProcessRequest {
    Execute(Execute),
    Interact(Interact),
}

/// Starts a process. Unless it is `interactive`, the call lasts until that has ended.
#[derive(Debug, PartialEq)]
pub struct Execute {
    pub args: Vec<String>,
    pub stdin: Bytes,
    /// By relative paths, none of which is a directory of another.
    pub files: BTreeMap<String, Bytes>,
    /// `None` asks for every file that is new or has changed.
    pub return_files: Option<Vec<String>>,
    pub max_output_bytes: usize,
    pub interactive: bool,
}

/// One turn with an interactive process.
#[derive(Debug, PartialEq)]
pub struct Interact {
    pub stdin: Bytes,
    pub close_stdin: bool,
    pub until: Until,
    /// After this long the call returns, and the process carries on.
    pub wait: Option<Duration>,
}

/// What ends a turn, once its input is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    Written,
    #[default]
    Line,
    Exit,
    /// The process is killed at once.
    Killed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExecuteForm {
    #[serde(default)]
    args: Vec<String>,
    stdin: Option<Data>,
    #[serde(default)]
    files: BTreeMap<String, Data>,
    return_files: Option<Vec<String>>,
    max_output_bytes: Option<usize>,
    #[serde(default)]
    interactive: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InteractForm {
    stdin: Option<Data>,
    #[serde(default)]
    close_stdin: bool,
    #[serde(default)]
    until: Until,
    wait_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"bytes must be a string, or {"encoding": "base64", "data": ...}"#)]
enum Data {
    Text(String),
    Encoded { encoding: Encoding, data: Content },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Base64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Base64(String),
    Attached {
        #[serde(rename = "$attachment")]
        index: usize,
    },
}

impl ProcessRequest {
    /// `None` for a call of `handle`. An error says what is wrong with the request.
    pub fn parse(method: Method, body: &Body) -> Result<Option<Self>, String> {
        let attached: Vec<_> = body.attachments.iter().collect();
        let bytes = |data: Option<Data>| match data {
            None => Ok(Bytes::new()),
            Some(Data::Text(text)) => Ok(text.into()),
            Some(Data::Encoded { encoding: Encoding::Base64, data }) => match data {
                Content::Base64(text) => {
                    BASE64_STANDARD.decode(text).map(Into::into).map_err(|it| it.to_string())
                }
                Content::Attached { index } => {
                    attached.get(index).cloned().ok_or(format!("there is no attachment {index}"))
                }
            },
        };
        Ok(Some(match method {
            Method::Handle => return Ok(None),
            Method::Execute => {
                let form: ExecuteForm = read(&body.json)?;
                form.check()?;
                let files = form.files.into_iter().map(|(path, it)| Ok((path, bytes(Some(it))?)));
                Self::Execute(Execute {
                    args: form.args,
                    stdin: bytes(form.stdin)?,
                    files: files.collect::<Result<_, String>>()?,
                    return_files: form.return_files,
                    max_output_bytes: form.max_output_bytes.unwrap_or(MAX_OUTPUT_BYTES),
                    interactive: form.interactive,
                })
            }
            Method::Interact => {
                let form: InteractForm = read(&body.json)?;
                let wait = form.wait_seconds.map(Duration::try_from_secs_f64).transpose();
                Self::Interact(Interact {
                    stdin: bytes(form.stdin)?,
                    close_stdin: form.close_stdin,
                    until: form.until,
                    wait: wait.map_err(|error| format!("wait_seconds: {error}"))?,
                })
            }
        }))
    }
}

fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    // Serde would take a list for the members in order.
    if json.first() != Some(&b'{') {
        return Err("it must be an object".into());
    }
    serde_json::from_slice(json).map_err(|error| shorten(&error.to_string(), 300).into_owned())
}

impl ExecuteForm {
    fn check(&self) -> Result<(), String> {
        if self.args.iter().any(|argument| argument.contains('\0')) {
            return Err("an argument cannot hold a NUL".into());
        }
        if json!(self.args).to_string().len() > MAX_ARGUMENT_BYTES {
            return Err(format!("args take more than {MAX_ARGUMENT_BYTES} bytes; send a file"));
        }
        if self.max_output_bytes > Some(MAX_OUTPUT_BYTES) {
            return Err(format!("max_output_bytes can be at most {MAX_OUTPUT_BYTES}"));
        }
        let returned = self.return_files.as_deref().unwrap_or_default();
        if self.files.len().max(returned.len()) > MAX_FILES {
            return Err(format!("it names more than {MAX_FILES} files"));
        }
        let is_name = |name: &str| {
            !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME_BYTES && !name.contains('\0')
        };
        let is_bad = |path: &&String| path.len() > MAX_PATH_BYTES || !path.split('/').all(is_name);
        if let Some(path) = self.files.keys().chain(returned).find(is_bad) {
            return Err(format!(
                "{:?} must be a relative path of at most {MAX_PATH_BYTES} bytes, without . or ..",
                shorten(path, 100)
            ));
        }
        let mut directories =
            self.files.keys().flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..at]));
        match directories.find(|directory| self.files.contains_key(*directory)) {
            Some(path) => Err(format!("{path:?} is both a file and a directory")),
            None => Ok(()),
        }
    }
}

/// Whether a process still runs, and if not, what ended it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessStatus {
    Running,
    Exited,
    Signal,
    Timeout,
    OutOfMemory,
    OutputLimit,
    /// The evaluator ended it.
    Killed,
}

/// The result of a call of `execute` or `interact`.
#[derive(Debug)]
pub struct ProcessReport {
    pub status: ProcessStatus,
    /// Its exit status, or minus its signal. `None` unless it ended by itself.
    pub returncode: Option<i32>,
    /// What it has printed that no earlier result carried.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub files: BTreeMap<String, Vec<u8>>,
    /// A sentence for each file that was refused.
    pub files_left_out: Vec<String>,
}

impl ProcessReport {
    pub fn new(status: ProcessStatus) -> Self {
        Self {
            status,
            returncode: None,
            stdout: Vec::new(),
            stderr: Vec::new(),
            files: BTreeMap::new(),
            files_left_out: Vec::new(),
        }
    }
}

impl From<&ProcessReport> for Body {
    fn from(report: &ProcessReport) -> Self {
        let mut attached = Vec::new();
        let mut encode = |bytes, may_be_text| encode(bytes, may_be_text, &mut attached);
        let (stdout, stderr) = (encode(&report.stdout, true), encode(&report.stderr, true));
        // As a key, a file's name could pass for a reference.
        let files = report.files.iter();
        let files =
            files.map(|(path, bytes)| json!({"path": path, "content": encode(bytes, false)}));
        let value = json!({
            "status": report.status,
            "returncode": report.returncode,
            "stdout": stdout,
            "stderr": stderr,
            "files": files.collect::<Vec<_>>(),
            "files_left_out": report.files_left_out,
        });
        Self { json: value.to_string().into(), attachments: attached[..].into() }
    }
}

fn encode<'a>(bytes: &'a [u8], may_be_text: bool, attached: &mut Vec<&'a [u8]>) -> Value {
    let data = if bytes.len() >= SMALL_BYTES {
        attached.push(bytes);
        json!({REFERENCE_KEY: attached.len() - 1})
    } else if may_be_text && let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    } else {
        BASE64_STANDARD.encode(bytes).into()
    };
    json!({"encoding": "base64", "data": data})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(method: Method, request: Value) -> Result<Option<ProcessRequest>, String> {
        let attachments = [b"raw"][..].into();
        ProcessRequest::parse(method, &Body { json: request.to_string().into(), attachments })
    }

    #[test]
    fn bytes_are_text_base64_or_an_attachment() {
        let attached = json!({"encoding": "base64", "data": {"$attachment": 0}});
        for stdin in [json!("raw"), json!({"encoding": "base64", "data": "cmF3"}), attached] {
            let Ok(Some(ProcessRequest::Execute(it))) =
                parse(Method::Execute, json!({"stdin": stdin}))
            else {
                panic!("{stdin} was refused");
            };
            assert_eq!(it.stdin, "raw");
        }
    }

    #[test]
    fn each_bad_request_is_explained() {
        for (request, expected) in [
            (json!([]), "must be an object"),
            (json!({"input": ""}), "unknown field `input`"),
            (json!({"stdin": 1}), "bytes must be a string"),
            (json!({"args": ["a\0"]}), "NUL"),
            (json!({"args": ["x".repeat(MAX_ARGUMENT_BYTES)]}), "send a file"),
            (json!({"files": {"../a": ""}}), "relative path"),
            (json!({"return_files": ["/etc/passwd"]}), "relative path"),
            (json!({"files": {"a": "", "a/b": ""}}), "both a file and a directory"),
            (json!({"max_output_bytes": MAX_OUTPUT_BYTES + 1}), "at most"),
        ] {
            let error = parse(Method::Execute, request).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        assert!(parse(Method::Interact, json!({"wait_seconds": -1})).is_err());
    }

    #[test]
    fn no_name_of_a_file_can_pass_for_a_reference() {
        let mut report = ProcessReport::new(ProcessStatus::Exited);
        report.files.insert(REFERENCE_KEY.into(), vec![0; SMALL_BYTES]);
        let plain: Value = serde_json::from_slice(&Body::from(&report).plain().unwrap()).unwrap();
        let content = plain["files"][0]["content"]["data"].as_str().unwrap();
        assert_eq!(BASE64_STANDARD.decode(content).unwrap(), [0; SMALL_BYTES]);
    }
}
