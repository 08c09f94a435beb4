//! Searches a tree of directories for runs.

use crate::input::{CAPTURE_EXTENSIONS, Run, natural_key, step_name};
use crate::read::Database;
use crate::text::file_name;
use serde::Serialize;
use slurm_nsys_job::manifest::{self, Exit, Manifest, Outcome, ending, is_manifest};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The search goes this many levels down, and through this many directories, the nearest first.
pub const MAX_DEPTH: usize = 5;
pub const MAX_DIRECTORIES: usize = 20_000;
/// A directory is taken for a data set, and left, once so many of its entries are no manifests.
const MAX_OTHER_ENTRIES: usize = 20_000;
/// To tell which steps a directory has, so many manifests with each ending of the name are enough.
const SAMPLE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Only which runs there are, and when they started.
    Identity,
    /// Also their ranks, outcomes and sizes, which takes a look at each file.
    All,
}

/// One step in one directory, or the reports in a directory that has no manifest.
#[derive(Debug, Serialize)]
pub struct Entry {
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    #[serde(flatten)]
    pub run: Option<Run>,
    /// When the run started, or else when its files were written, in seconds since 1970.
    pub time: i64,
    /// The ranks that have a manifest, or else the reports.
    pub ranks: usize,
    /// The size of the step, if it is known.
    pub tasks: Option<u32>,
    /// The number of ranks with each outcome.
    pub outcomes: BTreeMap<&'static str, usize>,
    pub bytes: u64,
    /// Other steps have written to the same directory.
    #[serde(skip)]
    pub shares_its_directory: bool,
}

fn as_text<S: serde::Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&path.to_string_lossy())
}

#[derive(Debug, Default)]
pub struct Found {
    /// The newest comes first.
    pub runs: Vec<Entry>,
    /// The search has stopped at [`MAX_DIRECTORIES`].
    pub is_cut_short: bool,
}

/// What one directory holds, apart from hidden files.
#[derive(Default)]
struct Listing {
    manifests: Vec<PathBuf>,
    captures: Vec<PathBuf>,
    directories: Vec<PathBuf>,
}

impl Listing {
    fn of(directory: &Path) -> Listing {
        let (mut listing, mut others) = (Listing::default(), 0);
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            let path = path.strip_prefix(".").map_or(path.clone(), PathBuf::from);
            let is_directory = || {
                entry
                    .file_type()
                    .is_ok_and(|own| own.is_dir() || own.is_symlink() && path.is_dir())
            };
            match &*ending(&path) {
                _ if file_name(&path).starts_with('.') => {}
                _ if is_directory() => listing.directories.push(path),
                "json" if is_manifest(&path) => listing.manifests.push(path),
                own if CAPTURE_EXTENSIONS.contains(&own) => listing.captures.push(path),
                _ if others >= MAX_OTHER_ENTRIES && listing.manifests.is_empty() => break,
                _ => others += 1,
            }
        }
        listing
            .manifests
            .sort_by_cached_key(|path| natural_key(&file_name(path)));
        listing.directories.sort();
        listing
    }

    /// Other programs write SQLite files too.
    fn has_captures(&self) -> bool {
        let is_capture = |file: &PathBuf| ending(file) != "sqlite" || Database::open(file).is_ok();
        self.captures.iter().any(is_capture)
    }
}

/// What a directory itself holds, however damaged.
#[derive(PartialEq)]
pub enum Content {
    Manifests,
    Captures,
    Neither,
}

pub fn content(directory: &Path) -> Content {
    match Listing::of(directory) {
        listing if !listing.manifests.is_empty() => Content::Manifests,
        listing if listing.has_captures() => Content::Captures,
        _ => Content::Neither,
    }
}

fn outcome(manifest: &Manifest) -> &'static str {
    match manifest.outcome {
        Outcome::Report | Outcome::Raw
            if manifest.exit.is_some_and(|exit| exit != Exit::Code(0)) =>
        {
            "failed"
        }
        Outcome::Report => "report",
        Outcome::Raw => "raw",
        Outcome::Running => "running",
        Outcome::NoReport => "no-report",
        Outcome::Unprofiled => "unprofiled",
        Outcome::Refused => "refused",
    }
}

fn modified(file: &Path) -> i64 {
    file.metadata().map_or(0, |file| file.mtime())
}

fn size(file: &Path) -> u64 {
    file.metadata().map_or(0, |file| file.len())
}

fn entry_of_step(directory: &Path, mut ranks: Vec<(&PathBuf, Manifest)>, detail: Detail) -> Entry {
    ranks.sort_by_key(|(_, manifest)| manifest.rank);
    let run = Run::of(ranks.iter().map(|(_, manifest)| manifest));
    let (mut outcomes, mut bytes) = (BTreeMap::new(), 0);
    for (path, manifest) in ranks.iter().filter(|_| detail == Detail::All) {
        *outcomes.entry(outcome(manifest)).or_default() += 1;
        let files = manifest
            .files
            .iter()
            .map(|name| size(&path.with_file_name(name)));
        bytes = files.chain([size(path)]).fold(bytes, u64::saturating_add);
    }
    Entry {
        path: directory.into(),
        time: run
            .as_ref()
            .and_then(|run| run.started)
            .unwrap_or_else(|| modified(ranks[0].0)),
        run,
        ranks: ranks.len(),
        tasks: Some(ranks[0].1.tasks).filter(|tasks| *tasks > 0),
        outcomes,
        bytes,
        shares_its_directory: false,
    }
}

fn entries(directory: &Path, listing: &Listing, detail: Detail) -> Vec<Entry> {
    let (mut steps, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, usize>::new());
    for path in &listing.manifests {
        // A step that finds its names taken adds its id to them, after a dash.
        let name = file_name(path);
        let count = seen
            .entry(name.split_once('-').map(|(_, rest)| rest.to_owned()))
            .or_default();
        *count += 1;
        if (detail == Detail::All || *count <= SAMPLE)
            && let Ok(Some(manifest)) = manifest::read(path)
        {
            steps
                .entry(step_name(&manifest))
                .or_default()
                .push((path, manifest));
        }
    }
    if steps.is_empty() && listing.has_captures() {
        let stems =
            BTreeSet::from_iter(listing.captures.iter().map(|file| file.with_extension("")));
        return vec![Entry {
            path: directory.into(),
            run: None,
            time: listing
                .captures
                .iter()
                .map(|file| modified(file))
                .max()
                .unwrap_or(0),
            ranks: stems.len(),
            tasks: None,
            outcomes: [("no-manifest", stems.len())].into(),
            bytes: listing.captures.iter().map(|file| size(file)).sum(),
            shares_its_directory: false,
        }];
    }
    let shares_its_directory = steps.len() > 1;
    let entry = |ranks| Entry {
        shares_its_directory,
        ..entry_of_step(directory, ranks, detail)
    };
    steps.into_values().map(entry).collect()
}

/// Finds the runs in and below a directory. It skips hidden directories and those it cannot read.
pub fn below(top: &Path, detail: Detail) -> Found {
    let (mut found, mut visited) = (Found::default(), BTreeSet::new());
    let mut waiting = VecDeque::from([(top.to_owned(), 0)]);
    while let Some((directory, depth)) = waiting.pop_front() {
        // Links can lead to a directory twice, or in a circle.
        if !directory
            .metadata()
            .is_ok_and(|own| visited.insert((own.dev(), own.ino())))
        {
            continue;
        }
        let listing = Listing::of(&directory);
        found.runs.extend(entries(&directory, &listing, detail));
        let below = listing
            .directories
            .into_iter()
            .filter(|_| depth < MAX_DEPTH);
        waiting.extend(below.map(|path| (path, depth + 1)));
        let room = MAX_DIRECTORIES.saturating_sub(visited.len());
        found.is_cut_short |= waiting.len() > room;
        waiting.truncate(room);
    }
    found.runs.sort_by_cached_key(|entry| {
        let id = entry
            .run
            .as_ref()
            .map(|run| (run.job, run.restart, run.step.parse::<u32>().ok()));
        Reverse((entry.time, id))
    });
    found
}
