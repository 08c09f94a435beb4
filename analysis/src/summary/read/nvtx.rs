//! NVTX ranges.

use super::tally::{Tally, UNNAMED};
use super::{Export, number, text};
use crate::summary::digest::Stat;
use foldhash::HashMap;
use rusqlite::{Result, Row};

const TABLE: &str = "NVTX_EVENTS";
pub const MARK: i64 = 34;
/// Push/pop and start/end, from a program and from an NVTXT file.
const RANGES: &str = "WHERE eventType IN (59, 60, 70, 71)";
const NEW_DOMAIN: &str = "WHERE eventType = 75 ORDER BY start DESC LIMIT 20000";
/// nsys 2022.4 records MPI calls as ranges of this domain.
const MPI: &str = "MPI";
/// In characters.
const MAX_DOMAIN: usize = 200;
const COLUMNS: &str = "start, end, globalTid, domainId, textId, text";

/// A domain's number holds within its process, whose id is bits 24 to 47 of a thread's.
fn domain_of(row: &Row) -> Option<(i64, i64)> {
    Some((number(row, 2)? >> 24 & 0xff_ffff, number(row, 3)?))
}

pub fn ranges(export: &Export, mpi: &mut Tally) -> Result<Tally> {
    let mut domains = HashMap::default();
    export.each(COLUMNS, TABLE, NEW_DOMAIN, |row| {
        let name = export
            .string(number(row, 4))?
            .or(text(row, 5).map(Into::into));
        let index = domains.len() as i64;
        if let Some((domain, name)) = domain_of(row).zip(name) {
            domains.entry(domain).or_insert((index, String::new())).1 =
                name.chars().take(MAX_DOMAIN).collect();
        }
        Ok(())
    })?;

    let (mut ranges, mut last_moment) = (Tally::default(), None);
    export.each(COLUMNS, TABLE, RANGES, |row| {
        // A range that was never closed lasts until the last NVTX event.
        let end = match (number(row, 1), last_moment) {
            (None, None) => *last_moment.insert(export.first(
                "max(max(start), max(end))",
                TABLE,
                "",
                |row| number(row, 0),
            )?),
            (None, Some(known)) => known,
            (end, _) => end,
        };
        let event = Stat::one(
            end.zip(number(row, 0))
                .map_or(0, |(end, start)| end.saturating_sub(start)),
            0,
        );
        let domain = if domains.is_empty() {
            None
        } else {
            domain_of(row).and_then(|domain| domains.get(&domain))
        };
        let (tally, domain) = match domain {
            Some((_, name)) if name == MPI => (&mut *mpi, None),
            domain => (&mut ranges, domain),
        };
        let full_name = |name: &str| {
            let name = if name.is_empty() { UNNAMED } else { name };
            domain.map_or_else(|| name.into(), |(_, domain)| format!("{domain}:{name}"))
        };
        match (number(row, 4), domain) {
            (Some(id), _) => {
                tally.add_by([domain.map(|(index, _)| *index), Some(id)], event, || {
                    Ok(Some(full_name(
                        &export.string(Some(id))?.unwrap_or_default(),
                    )))
                })?
            }
            (None, None) => tally.add(&text(row, 5).unwrap_or_default(), event),
            (None, Some(_)) => tally.add(&full_name(&text(row, 5).unwrap_or_default()), event),
        }
        Ok(())
    })?;
    Ok(ranges)
}
