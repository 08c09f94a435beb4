//! Gives a timeline the events of a capture in the order of time, cut to the scope as the summary's
//! sums are.

use super::capture::{Capture, no_space};
use super::plan::Plan;
use super::record::NONE;
use super::scope::Scope;
use super::table::{Kind, OTHERS};
use crate::read::{self, Database};
use std::io;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Thread(u32),
    Stream { device: i64, stream: Option<u32> },
}

pub struct Slice<'a> {
    pub pid: Option<u32>,
    pub place: Place,
    pub table: Kind,
    pub name: &'a str,
    pub start: i64,
    pub end: i64,
    pub bytes: i64,
    pub is_open: bool,
}

pub struct Slices {
    capture: Capture,
    plans: Vec<Plan>,
    /// The span of the capture that the scope covers.
    pub covered: Range<i64>,
}

impl Slices {
    pub fn read(database: &Database, scope: &Scope) -> read::Result<Slices> {
        let (capture, session) = Capture::read(database, scope)?;
        let (plans, covered) = capture.plans(scope).map_err(no_space)?;
        let covered = covered.start.max(0)..covered.end.min(session.elapsed_ns.unwrap_or(i64::MAX));
        Ok(Slices {
            capture,
            plans,
            covered,
        })
    }

    /// Visits the slices of each place by their starts, and an enclosing one before those inside it.
    pub fn for_each(&self, mut visit: impl FnMut(Slice) -> io::Result<()>) -> read::Result<()> {
        let (names, mut result) = (&self.capture.names, Ok(()));
        let sorted = self.capture.records.for_each(|record| {
            let (index, label) = (usize::from(record.process), names.label(record.label));
            let part = record.within(self.plans[index].windows.of(label.role));
            let Some(part) = part.filter(|_| result.is_ok()) else {
                return;
            };
            let (process, raw) = (
                &self.capture.processes[index],
                &*names.raw[part.raw_name as usize].1,
            );
            result = visit(Slice {
                pid: process.pid,
                place: match label.role.is_on_gpu() {
                    true => Place::Stream {
                        device: process.devices[part.place as usize],
                        stream: Some(part.number).filter(|stream| *stream != NONE),
                    },
                    false => Place::Thread(part.place),
                },
                table: label.role.table(),
                name: if raw == OTHERS { &label.text } else { raw },
                start: part.start,
                end: part.end,
                bytes: part.bytes,
                is_open: part.is_open(),
            });
        });
        sorted.map_err(no_space)?;
        Ok(result?)
    }
}
