//! Writes one sequence of a Perfetto trace: tracks, and slices, instants and counters on them.
//!
//! Sequences are written apart, and then put one after another. A track's id follows from its
//! parent and its key, so they agree on the tracks that they share.

use super::protobuf::{self as pb, InternedString, TracePacket, TrackEvent};
use foldhash::{HashMap, HashSet};
use prost::Message;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TrackId(u64);

/// Describes a track to be made.
#[derive(Default)]
pub struct Track<'a> {
    pub parent: Option<TrackId>,
    pub name: &'a str,
    /// Tells the track from siblings of the same name.
    pub key: u64,
    /// Siblings are shown in this order.
    pub order: i32,
    pub is_counter: bool,
}

/// What an event is called.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    pub category: &'a str,
    pub name: &'a str,
}

/// Gives each string a number, so that it is written once.
#[derive(Default)]
struct Interner(HashMap<String, u64>);

impl Interner {
    fn iid(&mut self, name: &str, news: &mut Vec<InternedString>) -> u64 {
        if let Some(iid) = self.0.get(name) {
            return *iid;
        }
        let iid = self.0.len() as u64 + 1;
        self.0.insert(name.into(), iid);
        news.push(InternedString {
            iid,
            name: name.into(),
        });
        iid
    }
}

pub struct Sequence<W> {
    out: W,
    id: u32,
    trace: pb::Trace,
    buffer: Vec<u8>,
    tracks: HashSet<TrackId>,
    categories: Interner,
    names: Interner,
}

impl<W: Write> Sequence<W> {
    /// Each sequence of a trace needs its own `id`, other than 0.
    pub fn new(out: W, id: u32) -> io::Result<Sequence<W>> {
        let mut sequence = Sequence {
            out,
            id,
            trace: pb::Trace {
                packet: vec![TracePacket::default()],
            },
            buffer: Vec::new(),
            tracks: HashSet::default(),
            categories: Interner::default(),
            names: Interner::default(),
        };
        let sequence_flags = pb::SEQ_INCREMENTAL_STATE_CLEARED;
        sequence.write(TracePacket {
            sequence_flags,
            ..TracePacket::default()
        })?;
        Ok(sequence)
    }

    fn write(&mut self, packet: TracePacket) -> io::Result<()> {
        self.trace.packet[0] = TracePacket {
            trusted_packet_sequence_id: self.id,
            ..packet
        };
        self.buffer.clear();
        self.trace.encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    /// Makes the track, unless this sequence has made it already.
    pub fn track(&mut self, track: Track) -> io::Result<TrackId> {
        let mut hash = DefaultHasher::new();
        (track.parent, track.name, track.key).hash(&mut hash);
        // Each event holds the id, and a shorter one would risk a collision.
        let id = TrackId(hash.finish() >> 8 | 1);
        if self.tracks.insert(id) {
            let track_descriptor = Some(pb::TrackDescriptor {
                uuid: id.0,
                name: track.name.into(),
                parent_uuid: track.parent.map(|parent| parent.0),
                counter: track.is_counter.then_some(pb::CounterDescriptor {}),
                child_ordering: if track.is_counter { 0 } else { pb::EXPLICIT },
                sibling_order_rank: track.order,
            });
            self.write(TracePacket {
                track_descriptor,
                ..TracePacket::default()
            })?;
        }
        Ok(id)
    }

    fn event(
        &mut self,
        track: TrackId,
        time: i64,
        label: Option<Label>,
        mut event: TrackEvent,
    ) -> io::Result<()> {
        let mut news = pb::InternedData::default();
        if let Some(Label { category, name }) = label {
            event.category_iids = Some(self.categories.iid(category, &mut news.event_categories));
            event.name_iid = Some(self.names.iid(name, &mut news.event_names));
        }
        self.write(TracePacket {
            timestamp: Some(time.max(0) as u64),
            track_event: Some(TrackEvent {
                track_uuid: track.0,
                ..event
            }),
            interned_data: Some(news).filter(|news| *news != pb::InternedData::default()),
            sequence_flags: label.map_or(0, |_| pb::SEQ_NEEDS_INCREMENTAL_STATE),
            ..TracePacket::default()
        })
    }

    /// Slices of one track must nest, and come in the order of their starts. Perfetto sorts the
    /// ends in. An argument of 0 is left out.
    pub fn slice(
        &mut self,
        track: TrackId,
        times: Range<i64>,
        label: Label,
        arguments: &[(&str, i64)],
    ) -> io::Result<()> {
        let given = arguments.iter().filter(|(_, value)| *value != 0);
        let annotation = |(name, value): &(&str, i64)| pb::DebugAnnotation {
            name: (*name).into(),
            int_value: Some(*value),
        };
        let begin = TrackEvent {
            debug_annotations: given.map(annotation).collect(),
            ..of_type(pb::TYPE_SLICE_BEGIN)
        };
        self.event(track, times.start, Some(label), begin)?;
        self.event(track, times.end, None, of_type(pb::TYPE_SLICE_END))
    }

    pub fn instant(&mut self, track: TrackId, time: i64, label: Label) -> io::Result<()> {
        self.event(track, time, Some(label), of_type(pb::TYPE_INSTANT))
    }

    pub fn counter(&mut self, track: TrackId, time: i64, value: f64) -> io::Result<()> {
        let event = TrackEvent {
            double_counter_value: Some(value),
            ..of_type(pb::TYPE_COUNTER)
        };
        self.event(track, time, None, event)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.flush().map(|()| self.out)
    }
}

fn of_type(r#type: i32) -> TrackEvent {
    TrackEvent {
        r#type,
        ..TrackEvent::default()
    }
}
