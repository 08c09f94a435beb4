//! Reduces the events of one capture to what the summary needs of them.

use super::busy::{Busy, Spans};
use super::table::{Kind, Stat};
use super::tally::Tally;
use crate::export::Extract;
use crate::read::{self, Database, Event, EventKind, EventSink, Location, NameId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io;

const GRAPHS_CAVEAT: &str = "kernels inside CUDA graphs count as GPU busy time, but are not \
    listed. Pass --nsys-args=--cuda-graph-trace=node to list them.";

/// The sums of one capture. The cache stores this as JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Digest {
    pub node: Option<String>,
    pub elapsed: Option<i64>,
    /// This is `None` if no GPU did any work.
    pub busy: Option<Busy>,
    pub has_gpu_metrics: bool,
    /// A table with no rows is left out.
    pub tables: BTreeMap<Kind, Vec<(String, Stat)>>,
    /// If the capture has no traced events to summarise, this names the tables of the export that
    /// hold other events.
    pub other_events: Vec<String>,
    /// The warnings and errors of nsys in its own words, or `None` if the export leaves them out.
    pub diagnostics: Option<Vec<String>>,
    /// Sentences for the user on what the figures leave out.
    pub caveats: Vec<String>,
}

impl Digest {
    pub fn read(database: &Database) -> read::Result<Digest> {
        let mut sink = DigestSink::default();
        // The sink writes nothing but the spans that it sorts on disk.
        let session = read::events(database, &mut sink).map_err(|error| match error {
            read::Error::Sink(_) => read::Error::NoSpaceToSort,
            other => other,
        })?;
        let busy = sink.spans.busy().map_err(|_| read::Error::NoSpaceToSort)?;
        let mut caveats = sink.tally.caveats();
        if sink.has_graphs {
            caveats.push(GRAPHS_CAVEAT.into());
        }
        let tables = sink.tally.into_tables();
        let other_events = match tables.keys().all(|kind| *kind == Kind::CpuFunctions) {
            true => read::tables_of_other_events(database)?,
            false => Vec::new(),
        };
        Ok(Digest {
            node: session.node,
            elapsed: session.elapsed_ns,
            busy,
            has_gpu_metrics: session.has_gpu_metrics,
            tables,
            other_events,
            diagnostics: session.diagnostics,
            caveats,
        })
    }
}

impl Extract for Digest {
    const CACHE_TAG: &'static str = "2";

    fn add_caveat(&mut self, caveat: String) {
        self.caveats.push(caveat);
    }

    fn lacks_diagnostics(&self) -> bool {
        self.diagnostics.is_none()
    }

    fn set_diagnostics(&mut self, diagnostics: Vec<String>) {
        self.diagnostics = Some(diagnostics);
    }
}

#[derive(Default)]
struct DigestSink {
    tally: Tally,
    spans: Spans,
    has_graphs: bool,
}

impl EventSink for DigestSink {
    const NEEDS_PROCESSES: bool = false;

    fn name_id(&mut self, kind: EventKind, name: &str) -> NameId {
        // The name of an event that belongs in no table is never used.
        Kind::of(kind).map_or(NameId(usize::MAX), |table| self.tally.row(table, name))
    }

    #[inline]
    fn add(&mut self, event: Event) -> io::Result<()> {
        if let Some(table) = Kind::of(event.kind) {
            self.tally.add(
                event.name,
                Stat::one(table.unit().measure(&event), event.bytes),
            );
        }
        self.has_graphs |= event.kind == EventKind::Graph;
        match event.location {
            Location::Device(device) => self.spans.add([event.start, event.end, device]),
            _ => Ok(()),
        }
    }
}
