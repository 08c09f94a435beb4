//! The interface between the reader and the analyses.

use std::io;

/// Stands for the name of an event that has none.
pub const UNNAMED: &str = "(no name)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Kernel,
    /// A GPU copied or set memory.
    Memory,
    /// A GPU ran a CUDA graph, and nsys did not record the kernels inside it.
    Graph,
    CudaCall,
    NvtxRange,
    MpiCall,
    OsCall,
    /// A CPU sample, which is named after the function that ran. It ends when it starts.
    Sample,
}

/// The number that a sink has given to a name. See [`EventSink::name_id`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NameId(pub usize);

/// Says where in its process an event happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Thread(u32),
    /// The GPU that CUDA knows by this number.
    Device(i64),
    Unknown,
}

/// Something that a thread or a GPU did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub name: NameId,
    /// Times are in nanoseconds since the start of the session.
    pub start: i64,
    /// A call that never returned ends when it starts. A range that was never closed ends with the
    /// last NVTX event.
    pub end: i64,
    /// The process id, if the export has it.
    pub process: Option<u32>,
    pub location: Location,
    /// The size of an [`EventKind::Memory`] event. It is 0 for all other kinds.
    pub bytes: i64,
}

/// Receives the events of one capture.
pub trait EventSink {
    /// A sink that ignores processes and threads can set this to false, which saves a column in
    /// each row. Its events may then lack them.
    const NEEDS_PROCESSES: bool = true;

    /// Returns the id under which the sink wants to get the events of this kind and name.
    ///
    /// The sink may give many names one id, to group them or to bound its memory. The reader
    /// remembers only some answers, so it may ask about a name again.
    fn name_id(&mut self, kind: EventKind, name: &str) -> NameId;

    /// Takes one event. An error ends the reading.
    fn add(&mut self, event: Event) -> io::Result<()>;
}

/// nsys packs a process id and a thread id into one number, with this many bits for each.
const ID_BITS: u32 = 24;
const ID_MASK: i64 = (1 << ID_BITS) - 1;

/// Returns the process id in a `globalPid` or a `globalTid`.
pub(super) fn process_of(global_id: i64) -> u32 {
    (global_id >> ID_BITS & ID_MASK) as u32
}

impl Event {
    pub fn duration(&self) -> i64 {
        self.end.saturating_sub(self.start)
    }

    /// Makes an event of a CPU thread. If either of its times is missing, it takes no time.
    pub(super) fn on_thread(
        kind: EventKind,
        name: NameId,
        [start, end]: [Option<i64>; 2],
        global_tid: Option<i64>,
    ) -> Event {
        let start = start.or(end).unwrap_or(0);
        Event {
            kind,
            name,
            start,
            end: end.unwrap_or(start),
            process: global_tid.map(process_of),
            location: global_tid.map_or(Location::Unknown, |id| {
                Location::Thread((id & ID_MASK) as u32)
            }),
            bytes: 0,
        }
    }
}
