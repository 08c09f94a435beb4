//! Sums events by table and name, in bounded memory.
//!
//! A program may give each of a million ranges a name of its own. Once a table has reached a limit,
//! all further names share one row.

use super::table::{Kind, OTHERS, Stat};
use crate::read::NameId;
use foldhash::HashMap;
use std::collections::BTreeMap;

const MAX_NAMES: usize = 50_000;
const MAX_BYTES_OF_A_NAME: usize = 16 << 10;
const MAX_BYTES_OF_ALL_NAMES: usize = 8 << 20;

#[derive(Default)]
pub struct Tally {
    names: BTreeMap<Kind, Names>,
    /// The rows of all tables. A [`NameId`] is an index into this.
    rows: Vec<Stat>,
}

/// The names in one table.
#[derive(Default)]
struct Names {
    ids: HashMap<Box<str>, NameId>,
    bytes: usize,
    has_overflowed: bool,
}

impl Tally {
    /// Returns the row in which the events of this name are summed, and adds it if it is new.
    pub fn row(&mut self, table: Kind, name: &str) -> NameId {
        let end = (0..=name.len().min(MAX_BYTES_OF_A_NAME)).rfind(|at| name.is_char_boundary(*at));
        let name = &name[..end.unwrap_or(0)];
        let names = self.names.entry(table).or_default();
        if let Some(id) = names.ids.get(name) {
            return *id;
        }
        let is_full =
            names.ids.len() >= MAX_NAMES || names.bytes + name.len() > MAX_BYTES_OF_ALL_NAMES;
        if is_full && name != OTHERS {
            names.has_overflowed = true;
            return self.row(table, OTHERS);
        }
        let id = NameId(self.rows.len());
        names.bytes += name.len();
        names.ids.insert(name.into(), id);
        self.rows.push(Stat::default());
        id
    }

    pub fn add(&mut self, row: NameId, event: Stat) {
        self.rows[row.0].add(event);
    }

    /// Returns a sentence for each table that has reached a limit.
    pub fn caveats(&self) -> Vec<String> {
        let caveat = |(table, _): (&Kind, _)| {
            format!(
                "{}: there are more than {MAX_NAMES} names, or {} MiB of them. The later ones \
                 are summed as {OTHERS}.",
                table.title(),
                MAX_BYTES_OF_ALL_NAMES >> 20
            )
        };
        self.names
            .iter()
            .filter(|(_, names)| names.has_overflowed)
            .map(caveat)
            .collect()
    }

    pub fn into_tables(self) -> BTreeMap<Kind, Vec<(String, Stat)>> {
        let row = |(name, id): (Box<str>, NameId)| (name.into(), self.rows[id.0]);
        let table = |(kind, names): (Kind, Names)| (kind, names.ids.into_iter().map(row).collect());
        self.names.into_iter().map(table).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_over_the_limit_are_summed_and_no_event_is_lost() {
        let mut tally = Tally::default();
        for step in (0..MAX_NAMES + 7).chain([0]) {
            let row = tally.row(Kind::Nvtx, &format!("step {step}"));
            tally.add(row, Stat::one(2, 0));
        }
        tally.row(Kind::Mpi, "MPI_Wait");
        assert_eq!(tally.caveats().len(), 1);
        let tables = tally.into_tables();
        let rows: HashMap<String, Stat> = tables[&Kind::Nvtx].iter().cloned().collect();
        assert_eq!(
            (rows.len(), rows[OTHERS].total, rows["step 0"].count),
            (MAX_NAMES + 1, 14, 2)
        );
        assert_eq!(tables[&Kind::Mpi][0].0, "MPI_Wait");
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        let mut tally = Tally::default();
        tally.row(Kind::Nvtx, &format!("x{}", "é".repeat(MAX_BYTES_OF_A_NAME)));
        assert_eq!(
            tally.into_tables()[&Kind::Nvtx][0].0.len(),
            MAX_BYTES_OF_A_NAME - 1
        );
    }
}
