//! Remembers what the sink has made of names, so that a name is not looked up for each row.

use super::database::Result;
use super::event::{EventKind, EventSink, UNNAMED};
use foldhash::HashMap;

/// A program may give each of a million ranges a name of its own.
const MAX_ENTRIES: usize = 100_000;

/// Maps the numbers by which one table identifies a name to the sink's answer for that name.
pub struct NameCache<S: EventSink>(HashMap<[Option<i64>; 2], S::Name>);

impl<S: EventSink> NameCache<S> {
    pub fn new() -> Self {
        NameCache(HashMap::default())
    }

    /// Returns the sink's answer, and calls `name` only if the key is new. A key must always stand
    /// for the same kind and name.
    pub fn get(
        &mut self,
        sink: &mut S,
        kind: EventKind,
        key: [Option<i64>; 2],
        name: impl FnOnce() -> Result<String>,
    ) -> Result<S::Name> {
        if let Some(known) = self.0.get(&key) {
            return Ok(*known);
        }
        let answer = sink.name(kind, or_unnamed(&name()?));
        if self.0.len() < MAX_ENTRIES {
            self.0.insert(key, answer);
        }
        Ok(answer)
    }
}

pub fn or_unnamed(name: &str) -> &str {
    if name.is_empty() { UNNAMED } else { name }
}
