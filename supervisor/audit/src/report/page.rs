//! One HTML file: the page's sources, and its data as JSON that no browser will run.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parlatory_store::program::known_keys;
use serde::Serialize;
use sha2::{Digest, Sha256};

const TEMPLATE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
/// In the order in which they need each other.
const SCRIPTS: [&str; 11] = [
    include_str!("page/dom.js"),
    include_str!("page/format.js"),
    include_str!("page/plot.js"),
    include_str!("page/list.js"),
    include_str!("page/timeline.js"),
    include_str!("page/overview.js"),
    include_str!("page/transcript.js"),
    include_str!("page/evidence.js"),
    include_str!("page/kernel.js"),
    include_str!("page/store.js"),
    include_str!("page/main.js"),
];

/// Lets the page run its own scripts and style, and load, send or build from text nothing at all.
fn security_policy() -> String {
    let allow = |source| format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(source)));
    format!(
        "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        SCRIPTS.map(allow).join(" "),
        allow(STYLE),
    )
}

pub fn write_page(data: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let (before, after) = TEMPLATE.split_once("{data}").expect("the template has a place for it");
    let before = before.replace("{policy}", &security_policy());
    out.write_all(before.replace("{style}", STYLE).as_bytes())?;
    write_without_keys(&serde_json::to_vec(data)?, &mut ScriptSafeWriter(out))?;
    let scripts = SCRIPTS.map(|script| format!("<script>{script}</script>"));
    out.write_all(after.replace("{scripts}", &scripts.join("\n")).as_bytes())
}

fn write_without_keys(json: &[u8], out: &mut impl Write) -> io::Result<()> {
    let mut at = 0;
    for key in known_keys(json) {
        out.write_all(&json[at..key.start])?;
        out.write_all("⟨a key was left out⟩".as_bytes())?;
        at = key.end;
    }
    out.write_all(&json[at..])
}

/// Writes JSON with no `<`, so that no text in it can end its element.
struct ScriptSafeWriter<'a>(&'a mut dyn Write);

impl Write for ScriptSafeWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match memchr::memchr(b'<', bytes) {
            Some(0) => self.0.write_all(br"\u003c").map(|()| 1),
            end => self.0.write(&bytes[..end.unwrap_or(bytes.len())]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
