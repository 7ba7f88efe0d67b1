//! Opens one of a store's databases.

use std::path::{Path, PathBuf};

use parlatory_common::files::{private_file, write_if_absent};
use parlatory_common::{Error, Result, Step};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::{Partition, Store, ledger};

const SCHEMA: &str = include_str!("schema.sql");
const VERSION: u32 = 2;

impl Store {
    /// Opens a database only if it exists.
    pub(crate) fn connect_existing(&self, partition: Partition) -> Result<Option<Connection>> {
        let path = self.dir.join(partition.file());
        let exists = path.try_exists().step_on("open", &path)?;
        exists.then(|| self.connect(partition)).transpose()
    }

    /// Opens a database, and creates it if there is none.
    pub(crate) fn connect(&self, partition: Partition) -> Result<Connection> {
        let path = self.dir.join(partition.file());
        let step = format_args!("open {}", path.display());
        // SQLite does not wait for another process that is changing the journal mode.
        let _lock = self.lock()?;
        // Closing any descriptor of a file would drop this process's SQLite locks on it.
        if !path.exists() {
            private_file(&path).step(step)?;
        }
        let mut connection = Connection::open(&path).step(step)?;
        let version = set_up(&connection, is_local(&self.dir));
        match version.map_err(|error| self.failure(partition, error))? {
            0 => self.create_tables(partition, &mut connection).map(|()| connection),
            1..=VERSION => Ok(connection),
            newer => Err(Error::invalid(
                &path,
                format!("has format {newer}, and this parlatory knows {VERSION}; upgrade it"),
            )),
        }
    }

    /// Classifies an SQLite error as damage to the database or as the host's failure.
    pub(crate) fn failure(&self, partition: Partition, error: rusqlite::Error) -> Error {
        use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
        let path = self.dir.join(partition.file());
        match error.sqlite_error_code() {
            None | Some(DatabaseCorrupt | NotADatabase | Unknown) => {
                Error::damaged(&path, format_args!("is damaged: {error}"))
            }
            _ => Error::host(format_args!("use {}", path.display()), error),
        }
    }

    /// The file that holds the id of the first database that the store had for `partition`.
    pub(crate) fn id_path(&self, partition: Partition) -> PathBuf {
        self.dir.join(partition.file()).with_extension("id")
    }

    fn create_tables(&self, partition: Partition, connection: &mut Connection) -> Result<()> {
        let key = self.keys(None)?.ledger;
        let id = uuid::Uuid::new_v4().simple().to_string();
        let step = format_args!("make {} in {}", partition.file(), self.dir.display());
        let transaction = connection.transaction().step(step)?;
        transaction.execute_batch(SCHEMA).step(step)?;
        ledger::start(&transaction, &id, &key).step(step)?;
        transaction.commit().step(step)?;
        write_if_absent(&self.id_path(partition), id + "\n").step(step)?;
        Ok(())
    }
}

/// Version 2 has the tables of version 1, and may hold records of format 2. Marking it makes an
/// older release ask for an upgrade, where it would otherwise report damage.
pub fn mark_version(connection: &Connection) -> rusqlite::Result<()> {
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found < VERSION {
        connection.pragma_update(None, "user_version", VERSION)?;
    }
    Ok(())
}

/// A deferred transaction would fail, not wait, if another supervisor wrote after its first read.
pub fn write_transaction(database: &mut Connection) -> rusqlite::Result<Transaction<'_>> {
    database.transaction_with_behavior(TransactionBehavior::Immediate)
}

/// Returns the version of the database's schema.
fn set_up(connection: &Connection, local: bool) -> rusqlite::Result<u32> {
    connection.busy_handler(Some(crate::waiting::for_database))?;
    // Our schema has neither, and a store that is being merged is untrusted.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version > VERSION {
        return Ok(version);
    }
    if version == 0 {
        // So that pruning can shrink the file. It must be set before the first page is written.
        connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    }
    connection.pragma_update(None, "journal_mode", if local { "WAL" } else { "DELETE" })?;
    if local {
        // In WAL mode this cannot corrupt. A verdict is still synced, with all before it.
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        connection.pragma_update(None, "journal_size_limit", 16 << 20)?;
    }
    Ok(version)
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

#[cfg(test)]
mod tests {
    /// Before 3.51.3, a checkpoint beside another process's write could corrupt a WAL database.
    #[test]
    fn sqlite_is_free_of_the_wal_reset_bug() {
        assert!(rusqlite::version_number() >= 3_051_003);
    }
}
