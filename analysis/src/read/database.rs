//! Opens an SQLite export, and runs queries that allow for missing tables and odd values.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row};
use slurm_nsys_node::nsys::report_file::{self, Format};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub type Result<T> = std::result::Result<T, Error>;

/// Says why a database could not be read. The message is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is not an SQLite file. The text says what it is instead.
    #[error("{0}")]
    WrongFormat(String),
    #[error("it is an SQLite file, but no export of nsys: it has no table StringIds.")]
    NotAnExport,
    #[error(
        "there is no room to sort it. Set TMPDIR to a folder with room, and check 'ulimit -f'."
    )]
    NoSpaceToSort,
    #[error("it is corrupt, or not laid out as nsys does it ({0}). Export its report again.")]
    Corrupt(Box<rusqlite::Error>),
    /// The sink could not take an event.
    #[error("{0}.")]
    Sink(#[from] io::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Error::NoSpaceToSort,
            _ => Error::Corrupt(error.into()),
        }
    }
}

/// An SQLite export of nsys that is open for reading.
pub struct Database {
    connection: Connection,
    /// Views and virtual tables are left out, since a query of someone else's could run for ever.
    tables: BTreeSet<String>,
}

pub(super) fn number(row: &Row, column: usize) -> Option<i64> {
    row.get_ref(column).ok()?.as_i64().ok()
}

/// Returns a column as text. nsys stores a program's bytes as they are, so they may not be UTF-8.
pub(super) fn text<'a>(row: &'a Row, column: usize) -> Option<Cow<'a, str>> {
    match row.get_ref(column).ok()? {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes)),
        _ => None,
    }
}

impl Database {
    pub fn open(path: &Path) -> Result<Database> {
        report_file::ensure_format(path, Format::Sqlite).map_err(Error::WrongFormat)?;
        let bytes = path.as_os_str().as_bytes().iter();
        let escaped: String = bytes.map(|byte| format!("%{byte:02x}")).collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        // SQLite neither locks an immutable file nor writes beside it. Cluster file systems often
        // lack locks.
        let connection = Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?;
        connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")?;
        let tables: BTreeSet<String> = connection
            .prepare("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")?
            .query_map([], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        if !tables.contains("StringIds") {
            return Err(Error::NotAnExport);
        }
        Ok(Database { connection, tables })
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(String::as_str)
    }

    pub(super) fn has_table(&self, table: &str) -> bool {
        self.tables.contains(table)
    }

    pub(super) fn has_column(&self, table: &str, column: &str) -> Result<bool> {
        let mut query = self
            .connection
            .prepare_cached("SELECT 1 FROM pragma_table_info(?) WHERE name = ?")?;
        Ok(query.exists([table, column])?)
    }

    /// Returns the column's name if the table has it, and otherwise `NULL`. Releases of nsys differ
    /// in their columns, and people trim exports.
    pub(super) fn column_or_null<'a>(&self, table: &str, column: &'a str) -> Result<&'a str> {
        Ok(if self.has_column(table, column)? {
            column
        } else {
            "NULL"
        })
    }

    pub(super) fn columns_or_null(&self, table: &str, columns: &[&str]) -> Result<String> {
        let columns = columns
            .iter()
            .map(|column| self.column_or_null(table, column));
        Ok(columns.collect::<Result<Vec<_>>>()?.join(", "))
    }

    pub(super) fn has_rows(&self, table: &str, clauses: &str) -> Result<bool> {
        Ok(self.first("1", table, clauses, |_| Some(()))?.is_some())
    }

    /// Visits the rows of `SELECT columns FROM table clauses`. A missing table counts as empty,
    /// since nsys leaves out the tables that have no rows.
    pub(super) fn for_each_row(
        &self,
        columns: &str,
        table: &str,
        clauses: &str,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        if !self.has_table(table) {
            return Ok(());
        }
        let table = table.replace('"', "\"\"");
        let mut query = self
            .connection
            .prepare(&format!("SELECT {columns} FROM \"{table}\" {clauses}"))?;
        let mut rows = query.raw_query();
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    /// Returns what `take` finds in the first row of a query.
    pub(super) fn first<T>(
        &self,
        columns: &str,
        table: &str,
        clauses: &str,
        take: fn(&Row) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut found = None;
        self.for_each_row(columns, table, &format!("{clauses} LIMIT 1"), |row| {
            found = take(row);
            Ok(())
        })?;
        Ok(found)
    }

    /// Looks up a string in the table where nsys stores each string once.
    pub(super) fn string(&self, id: Option<i64>) -> Result<Option<String>> {
        let Some(id) = id else { return Ok(None) };
        let mut query = self
            .connection
            .prepare_cached("SELECT value FROM StringIds WHERE id = ?")?;
        let found = query.query_row([id], |row| Ok(text(row, 0).map(Cow::into_owned)));
        Ok(found.optional()?.flatten())
    }
}
