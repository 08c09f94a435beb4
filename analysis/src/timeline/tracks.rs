//! Arranges the tracks: by node, by worker, and then by thread, or by GPU and stream.

use super::sequence::{Sequence, Track, TrackId};
use crate::digest::Place;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};

/// A worker's markers come first, then its GPUs and its main thread, and then its other threads.
const ORDER_OF_MARKERS: i32 = -2000;
const ORDER_OF_GPUS: i32 = -1000;

/// Says where the tracks of one rank go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankTracks {
    pub node: String,
    pub rank_index: usize,
    pub rank_name: String,
    /// The pid and the name of each worker that is shown.
    pub workers: Vec<(Option<u32>, String)>,
}

impl RankTracks {
    fn below_the_node(&self, out: &mut Sequence<impl Write>, name: &str) -> io::Result<TrackId> {
        let node = out.track(Track {
            name: &self.node,
            ..Track::default()
        })?;
        let (key, order) = (self.rank_index as u64, self.rank_index as i32);
        out.track(Track {
            parent: Some(node),
            name,
            key,
            order,
            is_counter: false,
        })
    }

    pub fn has_worker(&self, pid: Option<u32>) -> bool {
        self.workers.iter().any(|(own, _)| *own == pid)
    }

    fn process(&self, out: &mut Sequence<impl Write>, pid: Option<u32>) -> io::Result<TrackId> {
        if let Some((_, name)) = self.workers.iter().find(|(own, _)| *own == pid) {
            return self.below_the_node(out, name);
        }
        let parent =
            Some(self.below_the_node(out, &format!("{}, auxiliary processes", self.rank_name))?);
        let pid = pid.unwrap_or(0);
        out.track(Track {
            parent,
            name: &format!("process {pid}"),
            order: pid as i32,
            ..Track::default()
        })
    }

    /// The lanes of one place have the same name, by which Perfetto shows them as one track.
    pub fn lane(
        &self,
        out: &mut Sequence<impl Write>,
        pid: Option<u32>,
        place: Place,
        lane: usize,
    ) -> io::Result<TrackId> {
        let process = self.process(out, pid)?;
        let (parent, name, order) = match place {
            Place::Thread(id) if Some(id) == pid => (process, "main thread".into(), 0),
            Place::Thread(id) => (process, format!("thread {id}"), id as i32),
            Place::Stream { device, stream } => {
                let (name, order) = (
                    format!("GPU {device}"),
                    ORDER_OF_GPUS.saturating_add(device as i32),
                );
                let gpu = out.track(Track {
                    parent: Some(process),
                    name: &name,
                    order,
                    ..Track::default()
                })?;
                let name = stream.map_or("all streams".into(), |id| format!("stream {id}"));
                (gpu, name, stream.unwrap_or(0) as i32)
            }
        };
        out.track(Track {
            parent: Some(parent),
            name: &name,
            key: lane as u64,
            order,
            is_counter: false,
        })
    }

    pub fn markers(&self, out: &mut Sequence<impl Write>, pid: Option<u32>) -> io::Result<TrackId> {
        let parent = Some(self.process(out, pid)?);
        out.track(Track {
            parent,
            name: "Findings",
            order: ORDER_OF_MARKERS,
            ..Track::default()
        })
    }

    /// `gpu` is the number that nsys has for it, which need not be CUDA's.
    pub fn metric(
        &self,
        out: &mut Sequence<impl Write>,
        gpu: i64,
        name: &str,
        order: usize,
    ) -> io::Result<TrackId> {
        let parent =
            Some(self.below_the_node(out, &format!("{}, metrics of GPU {gpu}", self.rank_name))?);
        out.track(Track {
            parent,
            name,
            key: 0,
            order: order as i32,
            is_counter: true,
        })
    }
}
