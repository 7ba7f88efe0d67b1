//! Opens one of a store's databases.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use super::{Book, Store, private_file};
use crate::error::{Error, Result, Step};

const SCHEMA: &str = include_str!("schema.sql");
const VERSION: u32 = 1;
/// Another supervisor's transaction holds at most a few frames.
const PATIENCE: Duration = Duration::from_secs(120);

impl Store {
    /// Opens a database that has been made already.
    pub(crate) fn existing(&self, book: Book) -> Result<Option<Connection>> {
        let path = self.dir.join(book.file());
        let exists = path
            .try_exists()
            .step(format_args!("open {}", path.display()))?;
        exists.then(|| self.database(book)).transpose()
    }

    pub(super) fn database(&self, book: Book) -> Result<Connection> {
        let path = self.dir.join(book.file());
        let step = format_args!("open {}", path.display());
        // SQLite does not wait for another process that is changing the journal mode.
        let _lock = self.lock()?;
        // Closing any descriptor of a file would drop this process's SQLite locks on it.
        if !path.exists() {
            private_file(&path).step(step)?;
        }
        let connection = Connection::open(&path).step(step)?;
        match set_up(&connection, is_local(&self.dir)).step(step)? {
            VERSION => Ok(connection),
            newer => Err(Error::invalid(
                &path,
                format!("has format {newer}, and this parlatory knows {VERSION}; upgrade it"),
            )),
        }
    }
}

/// Returns the version of the database's schema.
fn set_up(connection: &Connection, local: bool) -> rusqlite::Result<u32> {
    connection.busy_timeout(PATIENCE)?;
    let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version > VERSION {
        return Ok(version);
    }
    connection.pragma_update(None, "journal_mode", if local { "WAL" } else { "DELETE" })?;
    if local {
        // In WAL mode this cannot corrupt. A verdict is still synced, with all before it.
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        connection.pragma_update(None, "journal_size_limit", 16 << 20)?;
    }
    if version == 0 {
        connection.execute_batch(&format!("BEGIN; {SCHEMA} COMMIT;"))?;
    }
    Ok(VERSION)
}

/// WAL needs memory shared through the file, which a network file system cannot give. So it is
/// used only on those that are known to be local.
fn is_local(directory: &Path) -> bool {
    const ZFS: i64 = 0x2fc1_2fc1;
    let local = [
        libc::EXT4_SUPER_MAGIC,
        libc::XFS_SUPER_MAGIC,
        libc::BTRFS_SUPER_MAGIC,
        libc::F2FS_SUPER_MAGIC,
        libc::BCACHEFS_SUPER_MAGIC,
        libc::TMPFS_MAGIC,
        libc::OVERLAYFS_SUPER_MAGIC,
        ZFS,
    ];
    rustix::fs::statfs(directory).is_ok_and(|found| local.contains(&found.f_type))
}
