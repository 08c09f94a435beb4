//! Remembers the sink's ids for names, so that a name is not looked up for each row.

use super::database::Result;
use super::event::{EventKind, EventSink, NameId, UNNAMED};
use foldhash::HashMap;

/// A program may give each of a million ranges a name of its own.
const MAX_ENTRIES: usize = 100_000;

/// Maps the numbers by which one table identifies a name to the sink's id for that name.
#[derive(Default)]
pub struct NameCache(HashMap<[Option<i64>; 2], NameId>);

impl NameCache {
    /// Returns the sink's id, and calls `name` only if the key is new. A key must always stand for
    /// the same kind and name.
    pub fn get(
        &mut self,
        sink: &mut impl EventSink,
        kind: EventKind,
        key: [Option<i64>; 2],
        name: impl FnOnce() -> Result<String>,
    ) -> Result<NameId> {
        if let Some(id) = self.0.get(&key) {
            return Ok(*id);
        }
        let id = sink.name_id(kind, or_unnamed(&name()?));
        if self.0.len() < MAX_ENTRIES {
            self.0.insert(key, id);
        }
        Ok(id)
    }
}

pub fn or_unnamed(name: &str) -> &str {
    if name.is_empty() { UNNAMED } else { name }
}
