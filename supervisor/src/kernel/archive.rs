//! `parlatory kernel archive`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use parlatory_kernels::archive::{Entry, Group};
use parlatory_kernels::{Archive, KernelStore};

use super::inputs::ProtocolFlags;
use super::number;
use crate::exit::{Result, Status};
use crate::options::Common;
use crate::table::Table;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// The archive to list [default: the protocol's, or with none named, all in the store]
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
    /// List only the accepted kernels that no other beats on both score and time
    #[arg(long)]
    frontier: bool,
    /// List only the best N of each protocol
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    protocol: ProtocolFlags,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let kernel_store = KernelStore::in_store(&common.store_path()?);
    arguments.protocol.require_key()?;
    let protocol = arguments.protocol.protocol()?;
    let paths = match (&arguments.archive, &protocol) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(protocol)) => {
            [kernel_store.archive(protocol)].into_iter().filter(|path| path.exists()).collect()
        }
        (None, None) => kernel_store.archives(),
    };

    let mut is_empty = true;
    for path in paths {
        for group in Archive::open(&path)?.groups()? {
            let Group(mut entries) = if arguments.frontier { group.frontier() } else { group };
            entries.retain(|entry| match (&protocol, &entry.protocol_digest) {
                (Some(protocol), Some(digest)) => [protocol.id(), protocol.lineage_id()]
                    .iter()
                    .any(|id| id.protocol_digest == *digest),
                _ => true,
            });
            entries.truncate(arguments.limit.unwrap_or(usize::MAX));
            if common.json {
                entries.iter().try_for_each(text::print_json)?;
            } else if let Some(first) = entries.first() {
                let gap = if is_empty { "" } else { "\n" };
                let is_earlier = protocol.as_ref().zip(first.protocol_digest.as_ref());
                let is_earlier =
                    is_earlier.is_some_and(|(it, own)| it.id().protocol_digest != *own);
                let mark = if is_earlier { " (an earlier way of scoring)" } else { "" };
                writeln!(io::stdout(), "{gap}{}{mark}", text::escaped(title(first)))?;
                writeln!(io::stdout(), "in {}\n", text::escaped(path.display()))?;
                print(&entries)?;
                if let Some(note) = &first.protocol_note {
                    writeln!(io::stdout(), "\n{}", text::clipped(note, 200))?;
                }
            }
            is_empty &= entries.is_empty();
        }
    }
    if is_empty {
        text::print_stderr("There is nothing to list. `parlatory kernel score` fills the archive.");
    }
    Ok(Status::Completed)
}

fn title(entry: &Entry) -> String {
    match (&entry.protocol_name, &entry.protocol_digest, entry.score) {
        (Some(name), Some(digest), _) => format!("{name}, train, protocol {digest:.12}"),
        (.., Some(_)) => "Scored by Kernaut, which records no protocol".to_owned(),
        _ => "Not scored".to_owned(),
    }
}

fn print(entries: &[Entry]) -> io::Result<()> {
    let shown = |cell: Option<String>| cell.unwrap_or("-".to_owned());
    let row = |entry: &Entry| {
        let tier = shown(entry.tier.map(|tier| tier.to_string()));
        vec![
            text::clipped(&entry.candidate_id, 16),
            text::clipped(&entry.name, 80),
            text::clipped(&entry.contract, 30),
            entry.origin.to_string(),
            if entry.is_rejected { "rejected".to_owned() } else { tier },
            shown(entry.score.map(number)),
            shown(entry.failed_tasks.map(|count| count.to_string())),
            shown(entry.functional_novelty.map(|value| format!("{value:.3}"))),
            shown(entry.runtime_seconds.map(|value| format!("{value:.2}"))),
        ]
    };
    let headings =
        ["id", "kernel", "contract", "origin", "tier", "score", "failed", "novelty", "seconds"];
    Table::print(&headings, &entries.iter().map(row).collect::<Vec<_>>())
}
