//! Reads MPI calls, with their sizes and communicators.

use super::capture_end::CaptureEnd;
use super::database::{Database, Result, number, text};
use super::event::{Communicator, Event, EventKind, EventSink, process_of};
use super::names::NameCache;
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

pub const RANK_TABLE: &str = "MPI_RANKS";
pub const COMMUNICATOR_TABLE: &str = "MPI_COMMUNICATORS";
const COLLECTIVE_TABLE: &str = "MPI_COLLECTIVES_EVENTS";
pub const CALL_TABLES: [&str; 4] = [
    "MPI_P2P_EVENTS",
    COLLECTIVE_TABLE,
    "MPI_OTHER_EVENTS",
    "MPI_START_WAIT_EVENTS",
];
const MAX_ROWS: &str = "LIMIT 100000";

/// Returns the rank in `MPI_COMM_WORLD` of each process that has one.
pub fn ranks(database: &Database) -> Result<BTreeMap<u32, u32>> {
    let mut ranks = BTreeMap::new();
    database.for_each_row("globalTid, rank", RANK_TABLE, MAX_ROWS, |row| {
        let rank = number(row, 1).and_then(|rank| u32::try_from(rank).ok());
        ranks.extend(number(row, 0).map(process_of).zip(rank));
        Ok(())
    })?;
    Ok(ranks)
}

/// Returns the communicators by their process's rank and their handle.
///
/// A handle means nothing outside its process, and `commUid` is missing for all but the world. So
/// a communicator is known by its list of members. A duplicate has no list, and gets its parent's.
fn communicators(database: &Database) -> Result<HashMap<(u32, i64), Communicator>> {
    let mut found = HashMap::<_, Communicator>::default();
    let columns = database.columns_or_null(
        COMMUNICATOR_TABLE,
        &["rank", "commHandle", "parentHandle", "size", "members"],
    )?;
    database.for_each_row(&columns, COMMUNICATOR_TABLE, MAX_ROWS, |row| {
        let key = |column| Some((number(row, 0)? as u32, number(row, column)?));
        let parent = key(2)
            .and_then(|key| found.get(&key))
            .copied()
            .unwrap_or_default();
        let size = number(row, 3).map_or(parent.size, |size| size as u32);
        let members = match text(row, 4).filter(|_| size != parent.size) {
            None => parent.members,
            Some(list) => {
                let mut hasher = DefaultHasher::new();
                (parent.members, list).hash(&mut hasher);
                hasher.finish() as u32
            }
        };
        found.extend(key(1).map(|key| (key, Communicator { members, size })));
        Ok(())
    })?;
    Ok(found)
}

/// Says how the size of a call's buffer follows from nsys's figures, which count a buffer once for
/// each rank that it goes to or comes from.
#[derive(Clone, Copy)]
enum Buffer {
    /// Each rank gives and gets one buffer.
    SharedByAll,
    /// The root's figure counts all ranks, and the other figure counts one buffer.
    SharedWithRoot,
    Whole,
}

impl Buffer {
    fn of(call: &str) -> Buffer {
        match call {
            "MPI_Allreduce" | "MPI_Iallreduce" => Buffer::SharedByAll,
            "MPI_Bcast" | "MPI_Ibcast" | "MPI_Reduce" | "MPI_Ireduce" => Buffer::SharedWithRoot,
            _ => Buffer::Whole,
        }
    }

    fn bytes(self, sent_and_received: [Option<i64>; 2], ranks: u32) -> i64 {
        let sizes = sent_and_received.into_iter().flatten();
        let bytes = match self {
            Buffer::SharedByAll => sizes.max().map(|all| all / i64::from(ranks.max(1))),
            Buffer::SharedWithRoot => sizes.min(),
            Buffer::Whole => sizes.max(),
        };
        bytes.unwrap_or(0).max(0)
    }
}

pub fn read<S: EventSink>(
    database: &Database,
    capture_end: &CaptureEnd,
    sink: &mut S,
) -> Result<()> {
    let (ranks, communicators) = (ranks(database)?, communicators(database)?);
    let (kind, mut names, mut buffers) = (EventKind::MpiCall, NameCache::new(), HashMap::default());
    for table in CALL_TABLES {
        let optional =
            database.columns_or_null(table, &["globalTid", "size", "recvSize", "commHandle"])?;
        // MPI_Sendrecv has a row for each direction, and MPI_Waitall one for each request. The rows
        // of one call have one start, so each thread's last call is held back until the next.
        let mut held = BTreeMap::<Option<i64>, (Option<i64>, Event<S::Name>)>::new();
        database.for_each_row(
            &format!("start, end, textId, {optional}"),
            table,
            "",
            |row| {
                let (id, thread) = (number(row, 2), number(row, 3));
                let name = names.get(sink, kind, [None, id], || {
                    let name = database.string(id)?.unwrap_or_default();
                    buffers.insert(id, Buffer::of(&name));
                    Ok(name)
                })?;
                let times = [number(row, 0), number(row, 1).or(capture_end.time)];
                let mut call = capture_end.correct(Event::on_thread(kind, name, times, thread));
                if table == COLLECTIVE_TABLE {
                    let rank = call
                        .process
                        .and_then(|process| ranks.get(&process).copied());
                    let known = rank
                        .zip(number(row, 6))
                        .and_then(|key| communicators.get(&key));
                    call.communicator = Some(known.copied().unwrap_or_default());
                }
                let size = call
                    .communicator
                    .map_or(0, |communicator| communicator.size);
                call.bytes = buffers[&id].bytes([number(row, 4), number(row, 5)], size);
                match held.get_mut(&thread) {
                    Some((last_id, last)) if (*last_id, last.start) == (id, call.start) => {
                        last.end = last.end.max(call.end);
                        last.is_open |= call.is_open;
                        last.bytes = last.bytes.saturating_add(call.bytes);
                    }
                    _ => {
                        if let Some((_, last)) = held.insert(thread, (id, call)) {
                            sink.add(last)?;
                        }
                    }
                }
                Ok(())
            },
        )?;
        held.into_values()
            .try_for_each(|(_, call)| sink.add(call))?;
    }
    Ok(())
}
