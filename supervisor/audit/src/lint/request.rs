//! Applies the rules to one request after another.

use parlatory_broker::{Body, Method, ProcessRequest, shorten};

use super::array::Dtype;
use super::series::{Series, SeriesSet};
use super::{Lint, Options, Rule, array, names, process, series};
use crate::json_walk::{JsonWalk, Step, Token, unquote};
use crate::plain_text;

/// How much of a text a finding quotes.
const QUOTED_CHARS: usize = 80;
/// No object that is an array has more texts or axes than this.
const MAX_MEMBERS: usize = 32;

pub struct RequestLinter<'a> {
    pub lint: Lint,
    options: &'a Options,
    /// The task's absolute path on the host.
    task: Option<String>,
    series: SeriesSet,
    call: u64,
}

/// An open container. Only at an object's end is it known whether its texts are base64.
#[derive(Default)]
struct Members<'a> {
    dtype: Option<&'a str>,
    encoding: Option<&'a str>,
    /// `None` within, for a size that is no whole number.
    shape: Option<Vec<Option<u64>>>,
    /// Keys and values, quoted.
    texts: Vec<(&'a str, &'a str)>,
}

impl<'a> RequestLinter<'a> {
    pub fn new(options: &'a Options, task: Option<String>) -> Self {
        Self {
            lint: Lint::default(),
            options,
            task: task.filter(|path| path.starts_with('/') && path.len() > 1),
            series: SeriesSet::default(),
            call: 0,
        }
    }

    pub fn read(&mut self, call: u64, method: Method, request: &Body) {
        self.call = call;
        match ProcessRequest::parse(method, request) {
            Ok(None) => self.read_json(&plain_text(request)),
            Ok(Some(request)) => {
                let (json, binary) = process::as_json(&request);
                self.read_json(&json);
                for name in binary {
                    self.lint.cannot_read(call, &[], format_args!("its {name} is not text"));
                }
            }
            Err(why) => self.lint.cannot_read(call, &[], why),
        }
    }

    fn read_json(&mut self, request: &str) {
        let mut walk = match JsonWalk::new(request) {
            Ok(walk) => walk,
            Err(error) => return self.lint.cannot_read(self.call, &[], error),
        };
        self.lint.requests_read += 1;
        let mut open = Vec::new();
        while let Some(token) = walk.next() {
            let path = walk.path();
            if token == Token::End {
                self.close(path, open.pop().unwrap_or_default());
                continue;
            }
            if let Some(Step::Key(key)) = path.last() {
                self.key(path, &unquote(key));
            }
            if !defer_member(&mut open, path, token) {
                self.scalar(path, token);
            }
            if matches!(token, Token::Array | Token::Object) {
                open.push(Members::default());
            }
        }
    }

    fn find(&mut self, rule: Rule, path: &[Step<'_>], detail: impl std::fmt::Display) {
        self.lint.find(rule, self.call, path, detail);
    }

    fn key(&mut self, path: &[Step<'_>], key: &str) {
        if names::suggests_answers(key)
            && !self.options.allowed_fields.iter().any(|name| name == key)
        {
            let detail = "is named like labels, targets or scores";
            self.find(Rule::FieldName, path, detail);
        }
        self.words(path, key);
    }

    fn words(&mut self, path: &[Step<'_>], text: &str) {
        if let Some((rule, word)) = names::path_in(text, self.task.as_deref()) {
            self.find(rule, path, format_args!("has {:?}", shorten(word, QUOTED_CHARS)));
        }
    }

    fn scalar(&mut self, path: &[Step<'_>], token: Token<'_>) {
        if let Token::Text(quoted) = token {
            let text = unquote(quoted);
            if is_base64(path.last(), &text) {
                self.undeclared(path, &Members::default())
            } else {
                self.words(path, &text)
            }
        }
        self.compare(path, |series, mut visit| series.push_token(path, token, &mut visit));
    }

    /// Looks for private values among those that `add` adds.
    fn compare(
        &mut self,
        path: &[Step<'_>],
        add: impl FnOnce(&mut SeriesSet, &mut dyn FnMut(&Series)),
    ) {
        let private = &self.options.private;
        let mut found = None;
        if !private.is_empty() {
            add(&mut self.series, &mut |series| found = found.or_else(|| private.find(series)));
        }
        if let Some((length, file)) = found {
            let detail = format_args!("ends a run of {length} values from {}", file.display());
            self.find(Rule::PrivateValues, path, detail);
        }
    }

    fn close(&mut self, path: &[Step<'_>], members: Members<'_>) {
        let says_base64 = members.encoding.map(unquote).is_some_and(|name| name.contains("64"));
        let is_array = says_base64 || members.dtype.is_some() && members.shape.is_some();
        let likeliest = |(key, text): &&(&str, &str)| (*key == r#""data""#, text.len());
        let data = members.texts.iter().max_by_key(likeliest).filter(|_| is_array);
        for member @ &(key, quoted) in &members.texts {
            let path = [path, &[Step::Key(key)]].concat();
            let text = unquote(quoted);
            let is_data = data == Some(member) && (says_base64 || key == r#""data""#);
            if is_data || is_base64(path.last(), &text) {
                self.array(&path, &members, &text)
            } else {
                self.scalar(&path, Token::Text(quoted))
            }
        }
    }

    fn undeclared(&mut self, path: &[Step<'_>], members: &Members<'_>) {
        let keys = [
            ("dtype", members.dtype.is_none()),
            ("shape", members.shape.is_none()),
            ("encoding", members.encoding.is_none()),
        ];
        let missing: Vec<_> = keys.iter().filter(|key| key.1).map(|key| key.0).collect();
        let detail = format_args!("is base64 without {}", missing.join(", "));
        self.find(Rule::Base64Undeclared, path, detail);
    }

    fn array(&mut self, path: &[Step<'_>], members: &Members<'_>, text: &str) {
        let (Some(dtype), Some(shape), Some(encoding)) =
            (members.dtype, &members.shape, members.encoding)
        else {
            return self.undeclared(path, members);
        };
        let is_plain = unquote(encoding).eq_ignore_ascii_case("base64");
        let Some(known) = Dtype::parse(&unquote(dtype)).filter(|_| is_plain) else {
            let dtype = shorten(dtype, QUOTED_CHARS);
            let encoding = shorten(encoding, QUOTED_CHARS);
            let why = format_args!("the dtype {dtype} in the encoding {encoding} is not known");
            return self.lint.cannot_read(self.call, path, why);
        };
        let Some(shape) = shape.iter().copied().collect::<Option<Vec<u64>>>() else {
            return self.find(Rule::Base64Length, path, "has a shape that is not a list of sizes");
        };
        let Some(bytes) = array::decode(text) else {
            return self.find(Rule::Base64Length, path, "is not whole base64");
        };
        let expected = shape.iter().fold(known.bytes as u64, |all, &size| all.saturating_mul(size));
        if expected != bytes.len() as u64 {
            let found = bytes.len();
            let detail = format_args!(
                "has {found} bytes, and its dtype and shape {shape:?} make {expected}"
            );
            self.find(Rule::Base64Length, path, detail);
        }
        let field = series::field(path);
        let numbers = known.numbers(&bytes);
        self.compare(path, |series, mut visit| {
            series.push_array(field, &shape, numbers, &mut visit)
        });
    }
}

/// Records what a token says of its object. True if it is checked only at that object's end.
fn defer_member<'a>(open: &mut [Members<'a>], path: &[Step<'a>], token: Token<'a>) -> bool {
    const SHAPE: Step<'_> = Step::Key(r#""shape""#);
    match (open, path, token) {
        ([.., object], [.., SHAPE], Token::Array) => object.shape = Some(Vec::new()),
        ([.., object], [.., SHAPE], Token::Number(size)) => {
            object.shape = Some(vec![size.parse().ok()])
        }
        ([.., Members { shape: Some(shape), .. }, _], [.., SHAPE, Step::Index(axis)], _) => {
            match token {
                Token::Number(size) if *axis < MAX_MEMBERS => shape.push(size.parse().ok()),
                _ => *shape = vec![None],
            }
        }
        ([.., object], [.., Step::Key(key)], Token::Text(text)) => match *key {
            r#""dtype""# => object.dtype = Some(text),
            r#""encoding""# => object.encoding = Some(text),
            r#""op""# => {}
            _ if object.texts.len() < MAX_MEMBERS => {
                object.texts.push((key, text));
                return true;
            }
            _ => {}
        },
        _ => {}
    }
    false
}

fn is_base64(step: Option<&Step<'_>>, text: &str) -> bool {
    let named =
        matches!(step, Some(Step::Key(key)) if key.contains("b64") || key.contains("base64"));
    named || array::looks_like_base64(text) && !names::starts_at_a_root(text)
}
