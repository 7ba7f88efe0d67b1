//! `parlatory audit prune`

use std::io::{self, Write};

use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::exit::Result;
use crate::options::Common;
use crate::report;
use crate::text::{self, count};

pub fn main(cutoff: Timestamp, dry_run: bool, common: &Common) -> Result<()> {
    let pruned = parlatory_audit::prune(&super::store(common)?, cutoff, dry_run)?;
    if common.json {
        return Ok(text::print_json(&pruned)?);
    }
    let (verb, noun) = if dry_run { ("Would prune", "would free") } else { ("Pruned", "freed") };
    let runs = count(pruned.runs, "search run");
    let size = report::mib(pruned.payload_bytes);
    let cutoff = cutoff.strftime("%F %T UTC");
    Ok(writeln!(io::stdout(), "{verb} {runs} from before {cutoff}, which {noun} {size}.")?)
}

/// The time `age` ago.
pub fn cutoff(age: &str) -> Result<Timestamp, &'static str> {
    let span = match age.trim().parse::<u32>() {
        Ok(days) => Span::new().try_days(days),
        Err(_) => age.trim().parse(),
    };
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .ok()
        .filter(|age| !age.is_negative())
        .and_then(|age| Timestamp::now().checked_sub(age).ok())
        .ok_or("give an age in hours, days or weeks, such as 12h, 30d or 8w")
}
