//! The work of writing one capture's part of a timeline.

use super::lanes::Lanes;
use super::sequence::{Label, Sequence, TrackId};
use super::tracks::RankTracks;
use crate::digest::{Kind, Scope, Slice, Slices};
use crate::engine::Work;
use crate::export::{self, Exporter, Extract};
use crate::input::Capture;
use crate::options::Options;
use crate::read::{self, Database, MetricList};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::Manifest;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;

/// Returns the category of a table's events, or `None` if a timeline does not show them.
pub fn category(table: Kind) -> Option<&'static str> {
    match table {
        Kind::CudaKernels => Some("cuda_kernels"),
        Kind::CudaMemory => Some("cuda_memory"),
        Kind::CudaApi => Some("cuda_api"),
        Kind::Nvtx => Some("nvtx"),
        Kind::Mpi => Some("mpi"),
        Kind::OsCalls | Kind::CpuFunctions | Kind::PythonFunctions => None,
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Drawing {
    /// This keeps two commands that run at once from sharing, and then removing, one file.
    pub(super) output: String,
    pub(super) capture: Capture,
    pub(super) scope: Scope,
    pub(super) sequence: u32,
    /// The time on the timeline at which the capture starts.
    pub(super) origin: i64,
    pub(super) tracks: RankTracks,
    pub(super) has_auxiliaries: bool,
    pub(super) max_slices: u64,
    pub(super) max_points: u64,
}

/// What has been written of a capture. Its times count from the capture's start.
#[derive(Default, Serialize, Deserialize)]
pub struct Drawn {
    pub slices: u64,
    pub extent: Option<Range<i64>>,
    /// The first slice beyond the limit starts here.
    pub cut_at: Option<i64>,
    /// So many slices have found no lane.
    pub crowded_out: u64,
    /// If samples of the metrics were averaged, each point stands for this long.
    pub point_ns: Option<i64>,
    pub caveats: Vec<String>,
}

impl Extract for Drawn {
    const CACHE_TAG: &'static str = "timeline 1";

    fn add_caveat(&mut self, caveat: String) {
        self.caveats.push(caveat);
    }
}

impl Drawing {
    fn draw_slices(&self, slices: &Slices, out: &mut Sequence<impl Write>) -> read::Result<Drawn> {
        let (mut drawn, mut places) = (
            Drawn::default(),
            HashMap::<_, (Lanes, Vec<TrackId>)>::default(),
        );
        slices.for_each(|slice: Slice| {
            let is_shown = self.has_auxiliaries || self.tracks.has_worker(slice.pid);
            let Some(category) = category(slice.table).filter(|_| is_shown) else {
                return Ok(());
            };
            if drawn.slices == self.max_slices {
                drawn.cut_at.get_or_insert(slice.start);
                return Ok(());
            }
            let times = slice.start..slice.end.max(slice.start);
            let (lanes, tracks) = places.entry((slice.pid, slice.place)).or_default();
            let Some(lane) = lanes.place(&times) else {
                drawn.crowded_out += 1;
                return Ok(());
            };
            if lane == tracks.len() {
                tracks.push(self.tracks.lane(out, slice.pid, slice.place, lane)?);
            }
            let extent = drawn.extent.get_or_insert(times.clone());
            *extent = extent.start.min(times.start)..extent.end.max(times.end);
            drawn.slices += 1;
            let shifted =
                self.origin.saturating_add(times.start)..self.origin.saturating_add(times.end);
            let arguments = [("bytes", slice.bytes), ("unfinished", slice.is_open.into())];
            out.slice(
                tracks[lane],
                shifted,
                Label {
                    category,
                    name: slice.name,
                },
                &arguments,
            )
        })?;
        Ok(drawn)
    }

    /// Writes the samples within the span. Returns how long a point stands for, if they were too many.
    fn draw_metrics(
        &self,
        database: &Database,
        span: Range<i64>,
        out: &mut Sequence<impl Write>,
    ) -> read::Result<Option<i64>> {
        let list = MetricList::read(database)?;
        let points = (self.max_points / list.metrics.len().max(1) as u64).max(1);
        let width = span.end.abs_diff(span.start).div_ceil(points).max(1);
        // Each point has the time of its first sample, their sum and their number.
        let mut points = BTreeMap::<(usize, u64), (i64, f64, f64)>::new();
        list.samples(database, |metric, time, value| {
            if span.contains(&time) {
                let point = points
                    .entry((metric, time.abs_diff(span.start) / width))
                    .or_insert((time, 0.0, 0.0));
                *point = (point.0.min(time), point.1 + value, point.2 + 1.0);
            }
        })?;
        let mut tracks = vec![None; list.metrics.len()];
        for ((metric, _), (time, sum, count)) in &points {
            let (gpu, name) = &list.metrics[*metric];
            let track = match tracks[*metric] {
                Some(track) => track,
                None => *tracks[*metric].insert(self.tracks.metric(out, *gpu, name, *metric)?),
            };
            out.counter(track, self.origin.saturating_add(*time), sum / count)?;
        }
        Ok(points
            .values()
            .any(|(.., count)| *count > 1.0)
            .then_some(width as i64))
    }

    fn draw(&self, database: &Database, file: &Path) -> read::Result<Drawn> {
        let slices = Slices::read(database, &self.scope)?;
        let mut out = Sequence::new(BufWriter::new(File::create(file)?), self.sequence)?;
        let mut drawn = self.draw_slices(&slices, &mut out)?;
        let span = slices.covered.start..drawn.cut_at.unwrap_or(i64::MAX).min(slices.covered.end);
        drawn.point_ns = self.draw_metrics(database, span, &mut out)?;
        out.finish()?.get_ref().sync_all()?;
        Ok(drawn)
    }
}

impl Work for Drawing {
    const NAME: &'static str = "timeline";
    const TITLE: &'static str = "Drawing reports";
    type Tools = Exporter;
    type Output = Drawn;

    fn tools(options: &Options, manifests: &[Manifest]) -> anyhow::Result<Exporter> {
        // What counts is the file that is written on the way, and the cache would not have that.
        Ok(Exporter::new(options, manifests)?.without_cache())
    }

    fn files(&self) -> Vec<&Path> {
        self.capture.files()
    }

    fn settings(&self) -> String {
        format!("{} {self:?}", Drawn::CACHE_TAG)
    }

    fn seconds(&self, _: &Exporter) -> f64 {
        export::seconds_to_read(&self.capture)
    }

    fn run(&self, exporter: &Exporter, bulk: &Path) -> Result<Drawn, String> {
        let explain = |error| match error {
            read::Error::Sink(error) => {
                io::Error::other(format!("cannot write its part of the timeline: {error}")).into()
            }
            other => other,
        };
        exporter.with_export(&self.capture, "", |database| {
            self.draw(database, bulk).map_err(explain)
        })
    }

    fn can_reuse(&self, drawn: &Drawn, bulk: &Path) -> bool {
        drawn.caveats.is_empty() && bulk.is_file()
    }
}
