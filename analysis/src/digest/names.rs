//! Gives each name of a capture a number, in bounded memory.
//!
//! An event has two names. Its raw name is the one that `nsys stats` shows. Its label is that name
//! without counters. Each has its own limit, so a million numbered names cannot crowd out a label.

use super::fold::fold;
use super::role::Role;
use super::table::{Kind, OTHERS};
use crate::read::EventKind;
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub const MAX_NAMES: usize = 50_000;
const MAX_BYTES_OF_A_NAME: usize = 16 << 10;
pub const MAX_BYTES_OF_ALL_NAMES: usize = 8 << 20;
/// A name such as `layer 7` keeps its number only up to this value.
pub const MAX_KEPT_NUMBER: u32 = 1000;

/// An index into [`Names::labels`].
pub type LabelId = u32;

/// What an event carries in place of its name.
#[derive(Clone, Copy)]
pub struct Name {
    /// An index into [`Names::raw`].
    pub raw: u32,
    pub label: LabelId,
    pub number: Option<u32>,
}

pub struct Label {
    pub text: Arc<str>,
    pub role: Role,
    pub is_operator: bool,
    /// See [`super::fold::Folded::before_unsure_number`].
    pub before_unsure_number: Option<String>,
}

/// The names of one sort in one table.
struct Limited<T> {
    entries: HashMap<Arc<str>, T>,
    bytes: usize,
}

impl<T> Default for Limited<T> {
    fn default() -> Self {
        Limited {
            entries: HashMap::default(),
            bytes: 0,
        }
    }
}

impl<T> Limited<T> {
    fn has_room_for(&self, name: &str) -> bool {
        self.entries.len() < MAX_NAMES && self.bytes + name.len() <= MAX_BYTES_OF_ALL_NAMES
    }

    fn insert(&mut self, name: Arc<str>, value: T) {
        self.bytes += name.len();
        self.entries.insert(name, value);
    }
}

#[derive(Default)]
pub struct Names {
    /// Each raw name with its table. A graph has none, as `nsys stats` does not list graphs.
    pub raw: Vec<(Option<Kind>, Arc<str>)>,
    pub labels: Vec<Label>,
    /// The tables in which raw names, and labels, are summed as [`OTHERS`].
    pub raw_overflows: BTreeSet<Kind>,
    pub label_overflows: BTreeSet<Kind>,
    known_raw: HashMap<EventKind, Limited<Name>>,
    known_labels: HashMap<EventKind, Limited<LabelId>>,
    other_raw: BTreeMap<Option<Kind>, u32>,
    other_labels: HashMap<Role, LabelId>,
    numbered: HashMap<(LabelId, u32), LabelId>,
}

fn push<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}

impl Names {
    pub fn add(&mut self, kind: EventKind, name: &str) -> Name {
        let end = (0..=name.len().min(MAX_BYTES_OF_A_NAME)).rfind(|at| name.is_char_boundary(*at));
        let name = &name[..end.unwrap_or(0)];
        if let Some(known) = self
            .known_raw
            .get(&kind)
            .and_then(|known| known.entries.get(name))
        {
            return *known;
        }
        let (role, text) = (Role::of(kind, name), Arc::<str>::from(name));
        let mut label = Label {
            text: text.clone(),
            role,
            is_operator: false,
            before_unsure_number: None,
        };
        let mut number = None;
        if kind == EventKind::NvtxRange {
            let folded = fold(name);
            (label.text, number) = (folded.text.into(), folded.number);
            (label.is_operator, label.before_unsure_number) =
                (folded.is_operator, folded.before_unsure_number);
        }
        let label = self.add_label(kind, label);
        let table = (role != Role::Graph).then(|| role.table());
        let known = self.known_raw.entry(kind).or_default();
        if !known.has_room_for(name) {
            self.raw_overflows.extend(table);
            let raw = *self
                .other_raw
                .entry(table)
                .or_insert_with(|| push(&mut self.raw, (table, OTHERS.into())));
            return Name { raw, label, number };
        }
        let name = Name {
            raw: push(&mut self.raw, (table, text.clone())),
            label,
            number,
        };
        known.insert(text, name);
        name
    }

    fn add_label(&mut self, kind: EventKind, label: Label) -> LabelId {
        let known = self.known_labels.entry(kind).or_default();
        // `layer 7` and `layer` must stay apart until it is known whether the 7 is a counter.
        let key = match &label.before_unsure_number {
            Some(before) => format!("{before}\0").into(),
            None => label.text.clone(),
        };
        if let Some(id) = known.entries.get(&key) {
            return *id;
        }
        if !known.has_room_for(&key) {
            self.label_overflows.insert(label.role.table());
            // It is marked as an operator, so that it is never taken for an iteration.
            let others = Label {
                text: OTHERS.into(),
                is_operator: true,
                before_unsure_number: None,
                ..label
            };
            return *self
                .other_labels
                .entry(others.role)
                .or_insert_with(|| push(&mut self.labels, others));
        }
        let id = push(&mut self.labels, label);
        known.insert(key, id);
        id
    }

    /// Returns the label that has its number again, for a number that has proved to be no counter.
    pub fn with_number(&mut self, id: LabelId, number: u32) -> LabelId {
        if let Some(known) = self.numbered.get(&(id, number)) {
            return *known;
        }
        let label = self.label(id);
        let Some(before) = label
            .before_unsure_number
            .as_ref()
            .filter(|_| self.numbered.len() < MAX_NAMES)
        else {
            return id;
        };
        let whole = Label {
            text: format!("{before}{number}").into(),
            before_unsure_number: None,
            ..*label
        };
        let whole = self.add_label(EventKind::NvtxRange, whole);
        self.numbered.insert((id, number), whole);
        whole
    }

    #[inline]
    pub fn label(&self, id: LabelId) -> &Label {
        &self.labels[id as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_names_over_the_limit_do_not_crowd_out_a_label() {
        let mut names = Names::default();
        for id in 0..MAX_NAMES + 7 {
            names.add(EventKind::NvtxRange, &format!("aten::mm, op_id = {id}"));
        }
        let late = names.add(EventKind::NvtxRange, "save_checkpoint");
        let call = names.add(EventKind::MpiCall, "MPI_Wait");
        assert_eq!(
            [late, call].map(|name| &*names.raw[name.raw as usize].1),
            [OTHERS, "MPI_Wait"]
        );
        assert_eq!(
            (&*names.label(late.label).text, names.labels.len()),
            ("save_checkpoint", 3)
        );
        assert_eq!(
            (names.raw_overflows.len(), names.label_overflows.len()),
            (1, 0)
        );
    }

    #[test]
    fn labels_over_the_limit_share_one() {
        let mut names = Names::default();
        let labels = Vec::from_iter(
            (0..MAX_NAMES + 7).map(|id| names.add(EventKind::NvtxRange, &format!("{id}x")).label),
        );
        assert_eq!(names.labels.len(), MAX_NAMES + 1);
        assert_eq!(&*names.label(labels[MAX_NAMES + 6]).text, OTHERS);
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        let mut names = Names::default();
        names.add(
            EventKind::Kernel,
            &format!("x{}", "é".repeat(MAX_BYTES_OF_A_NAME)),
        );
        assert_eq!(names.raw[0].1.len(), MAX_BYTES_OF_A_NAME - 1);
    }
}
