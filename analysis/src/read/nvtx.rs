//! Reads NVTX ranges. A range in a named domain is called `domain:name`.

use super::capture_end::CaptureEnd;
use super::database::{Database, Result, number, text};
use super::event::{Event, EventKind, EventSink, process_of};
use super::names::{NameCache, or_unnamed};
use foldhash::HashMap;
use rusqlite::Row;
use std::borrow::Cow;

pub const TABLE: &str = "NVTX_EVENTS";
const COLUMNS: &str = "start, end, globalTid, domainId, textId, text";
pub const MARKS: &str = "WHERE eventType = 34";
/// These types are push/pop and start/end ranges, from a program and from an NVTXT file.
const RANGES: &str = "WHERE eventType IN (59, 60, 70, 71)";
const NEW_DOMAINS: &str = "WHERE eventType = 75 ORDER BY start DESC LIMIT 20000";
/// nsys 2022.4 records MPI calls as ranges of this domain.
const MPI_DOMAIN: &str = "MPI";
const MAX_DOMAIN_CHARS: usize = 200;

pub struct Domain {
    /// This number is unique among the domains of all processes.
    index: i64,
    pub name: String,
}

/// The named domains by their process and their number, as each process numbers its own.
pub struct Domains(HashMap<(u32, i64), Domain>);

impl Domains {
    pub fn read(database: &Database) -> Result<Domains> {
        let mut domains = HashMap::default();
        database.for_each_row(COLUMNS, TABLE, NEW_DOMAINS, |row| {
            let name = database
                .string(number(row, 4))?
                .or(text(row, 5).map(Into::into));
            if let Some((key, name)) = Domains::key(row).zip(name) {
                let new = Domain {
                    index: domains.len() as i64,
                    name: String::new(),
                };
                domains.entry(key).or_insert(new).name =
                    name.chars().take(MAX_DOMAIN_CHARS).collect();
            }
            Ok(())
        })?;
        Ok(Domains(domains))
    }

    fn key(row: &Row) -> Option<(u32, i64)> {
        Some((process_of(number(row, 2)?), number(row, 3)?))
    }

    /// Returns the domain of a row whose third and fourth columns are `globalTid` and `domainId`.
    pub fn of(&self, row: &Row) -> Option<&Domain> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(&Domains::key(row)?)
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        self.0.values().any(|domain| names.contains(&&*domain.name))
    }
}

fn full_name<'a>(domain: Option<&str>, name: &'a str) -> Cow<'a, str> {
    match domain {
        Some(domain) => format!("{domain}:{}", or_unnamed(name)).into(),
        None => or_unnamed(name).into(),
    }
}

pub fn has_marks(database: &Database) -> Result<bool> {
    database.has_rows(TABLE, MARKS)
}

pub fn read(
    database: &Database,
    domains: &Domains,
    capture_end: &CaptureEnd,
    sink: &mut impl EventSink,
) -> Result<()> {
    let mut names = NameCache::new();
    // A range with no end lasts until the last NVTX event, as in `nsys stats`. Finding that event
    // takes a pass of its own, so it waits until a range needs it.
    let mut last_time = None;
    database.for_each_row(COLUMNS, TABLE, RANGES, |row| {
        let own_end = number(row, 1);
        let end = match (own_end, last_time) {
            (Some(end), _) => Some(end),
            (None, Some(known)) => known,
            (None, None) => *last_time.insert(time_of_last_event(database)?),
        };
        let domain = domains.of(row);
        let (kind, prefix) = match domain.map(|domain| domain.name.as_str()) {
            Some(MPI_DOMAIN) => (EventKind::MpiCall, None),
            prefix => (EventKind::NvtxRange, prefix),
        };
        let name = match number(row, 4) {
            None => sink.name(kind, &full_name(prefix, &text(row, 5).unwrap_or_default())),
            id => names.get(sink, kind, [domain.map(|domain| domain.index), id], || {
                Ok(full_name(prefix, &database.string(id)?.unwrap_or_default()).into())
            })?,
        };
        let mut range = capture_end.correct(Event::on_thread(
            kind,
            name,
            [number(row, 0), end],
            number(row, 2),
        ));
        range.is_open |= own_end.is_none();
        Ok(sink.add(range)?)
    })
}

fn time_of_last_event(database: &Database) -> Result<Option<i64>> {
    database.first("max(max(start), max(end))", TABLE, "", |row| number(row, 0))
}
