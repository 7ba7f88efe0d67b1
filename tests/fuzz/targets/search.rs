//! What kernel search reads. The input's first byte says what the rest is.

#![no_main]

use parlatory_search::{Config, fuzz};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((kind, text)) = input.split_at_checked(1) else { return };
    let mut lines = text.splitn(3, '\n');
    let [first, second, rest] = [(); 3].map(|()| lines.next().unwrap_or_default());
    match kind {
        "r" => fuzz::response(first.parse().unwrap_or(200), second, rest),
        "x" => fuzz::proxy_variables(first, second, rest),
        "c" => _ = Config::parse("model.toml".as_ref(), text),
        _ => {}
    }
});
