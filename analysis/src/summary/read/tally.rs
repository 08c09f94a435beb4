//! Sums events by name, within limits: a program may give each of a million ranges a name of its
//! own.

use crate::summary::digest::{OTHERS, Stat};
use foldhash::HashMap;
use rusqlite::Result;

const MAX_NAMES: usize = 50_000;
/// In bytes, for one name and for all of a table.
const MAX_NAME: usize = 16 << 10;
const MAX_TEXT: usize = 8 << 20;

pub const UNNAMED: &str = "(no name)";

#[derive(Default)]
pub struct Tally {
    slots: HashMap<Box<str>, usize>,
    /// Saves looking up a name for each row.
    by_ids: HashMap<[Option<i64>; 2], usize>,
    stats: Vec<Stat>,
    text: usize,
    has_overflowed: bool,
}

impl Tally {
    fn slot(&mut self, name: &str) -> usize {
        let end = (0..=name.len().min(MAX_NAME))
            .rfind(|at| name.is_char_boundary(*at))
            .unwrap_or(0);
        let name = if name.is_empty() {
            UNNAMED
        } else {
            &name[..end]
        };
        if let Some(slot) = self.slots.get(name) {
            return *slot;
        }
        if (self.stats.len() >= MAX_NAMES || self.text + name.len() > MAX_TEXT) && name != OTHERS {
            self.has_overflowed = true;
            return self.slot(OTHERS);
        }
        self.text += name.len();
        self.slots.insert(name.into(), self.stats.len());
        self.stats.push(Stat::default());
        self.stats.len() - 1
    }

    pub fn add(&mut self, name: &str, event: Stat) {
        let slot = self.slot(name);
        self.stats[slot].add(event);
    }

    /// The same `ids` must always stand for the same name.
    pub fn add_by(
        &mut self,
        ids: [Option<i64>; 2],
        event: Stat,
        name: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<()> {
        let slot = match self.by_ids.get(&ids) {
            Some(slot) => *slot,
            None => {
                let slot = self.slot(&name()?.unwrap_or_default());
                if self.by_ids.len() < 2 * MAX_NAMES {
                    self.by_ids.insert(ids, slot);
                }
                slot
            }
        };
        self.stats[slot].add(event);
        Ok(())
    }

    pub fn overflow_note(&self, table: &str) -> Option<String> {
        self.has_overflowed.then(|| {
            format!(
                "{table}: there are more than {MAX_NAMES} names, or {} MiB of them. The later \
                 ones are summed as {OTHERS}.",
                MAX_TEXT >> 20
            )
        })
    }

    pub fn into_rows(self) -> Vec<(String, Stat)> {
        self.slots
            .into_iter()
            .map(|(name, slot)| (name.into(), self.stats[slot]))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_over_the_limit_are_summed_and_no_event_is_lost() {
        let mut tally = Tally::default();
        (0..MAX_NAMES + 7)
            .chain([0])
            .for_each(|step| tally.add(&format!("step {step}"), Stat::one(2, 0)));
        assert!(tally.overflow_note("NVTX").is_some());
        let rows: HashMap<String, Stat> = tally.into_rows().into_iter().collect();
        assert_eq!(
            (rows.len(), rows[OTHERS].total, rows["step 0"].count),
            (MAX_NAMES + 1, 14, 2)
        );
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        let mut tally = Tally::default();
        tally.add(&format!("x{}", "é".repeat(MAX_NAME)), Stat::one(1, 0));
        assert_eq!(tally.into_rows()[0].0.len(), MAX_NAME - 1);
    }
}
