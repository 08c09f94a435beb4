//! From the paths on the command line to ranks and their files.

use super::absent;
use super::model::Absent;
use anyhow::{Context, Result, ensure};
use slurm_nsys_job::manifest::{self, MIDDLES, Manifest, ending, is_manifest};
use slurm_nsys_node::nsys::report_file::{self, Format};
use slurm_nsys_protocol::text::clean;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// One window of one rank. It has at least one of the files.
#[derive(Debug, Default)]
pub struct Capture {
    pub report: Option<PathBuf>,
    pub database: Option<PathBuf>,
    /// A whole raw capture, which is converted if there is no whole report.
    pub raw: Option<PathBuf>,
}

impl Capture {
    pub fn path(&self) -> &Path {
        let files = [
            self.to_convert(),
            self.report.as_deref(),
            self.database.as_deref(),
        ];
        files.into_iter().flatten().next().unwrap_or(Path::new(""))
    }

    /// The raw capture, if nothing better is there to read.
    pub fn to_convert(&self) -> Option<&Path> {
        let has_better = || {
            self.database.is_some()
                || self
                    .report
                    .as_deref()
                    .is_some_and(report_file::is_whole_report)
        };
        self.raw.as_deref().filter(|_| !has_better())
    }

    pub fn shown(&self) -> String {
        shown(self.path())
    }
}

#[derive(Debug, Default)]
pub struct Input {
    pub label: String,
    pub prefix: String,
    pub manifest: Option<Manifest>,
    pub captures: Vec<Capture>,
    /// Why it has no captures, or fewer than its manifest names.
    pub trouble: Option<String>,
}

pub struct Found {
    pub title: String,
    pub ranks: Vec<Input>,
    pub absent: Vec<Absent>,
}

/// The files that were asked for in one folder.
#[derive(Default)]
struct Folder {
    /// As the user wrote it.
    path: PathBuf,
    files: BTreeSet<PathBuf>,
    is_whole: bool,
}

fn shown(path: &Path) -> String {
    clean(&path.to_string_lossy(), 1000)
}

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn by_folder(paths: &[PathBuf]) -> Result<Vec<Folder>> {
    let mut folders: Vec<(PathBuf, Folder)> = Vec::new();
    for path in paths {
        let cannot = || format!("cannot read {}", shown(path));
        let is_whole = fs::metadata(path).with_context(cannot)?.is_dir();
        let parent = if is_whole {
            path
        } else {
            path.parent().unwrap_or(path)
        };
        let real = Path::new(".")
            .join(parent)
            .canonicalize()
            .with_context(cannot)?;
        let at = folders
            .iter()
            .position(|(known, _)| *known == real)
            .unwrap_or_else(|| {
                folders.push((
                    real,
                    Folder {
                        path: parent.into(),
                        ..Folder::default()
                    },
                ));
                folders.len() - 1
            });
        let folder = &mut folders[at].1;
        folder.is_whole |= is_whole;
        if is_whole {
            let entries = fs::read_dir(path)
                .with_context(cannot)?
                .flatten()
                .map(|entry| entry.file_name());
            let is_wanted = |file: &PathBuf| {
                let endings = ["nsys-rep", "qdrep", "sqlite", "qdstrm"];
                !name(file).starts_with('.')
                    && !file.is_dir()
                    && (endings.contains(&&*ending(file)) || is_manifest(file))
            };
            let files: Vec<PathBuf> = entries
                .map(|name| folder.path.join(name))
                .filter(is_wanted)
                .collect();
            folder.files.extend(files);
        } else {
            folder
                .files
                .insert(folder.path.join(path.file_name().unwrap_or_default()));
        }
    }
    Ok(folders.into_iter().map(|(_, folder)| folder).collect())
}

/// A file that is neither is taken for a report, and reading it tells what it is instead.
fn add_file(captures: &mut BTreeMap<PathBuf, Capture>, file: &Path) {
    let is_database = match &*ending(file) {
        "sqlite" => true,
        "nsys-rep" | "qdrep" | "qdstrm" => false,
        _ => report_file::format(file) == Some(Format::Sqlite),
    };
    // `x.qdrep`, `x.nsys-rep`, `x.sqlite` and `x.nsys-rep.sqlite` are one capture.
    let is_known = ["nsys-rep", "qdrep", "qdstrm", "sqlite", "db"].contains(&&*ending(file));
    let mut key = if is_known {
        file.with_extension("")
    } else {
        file.into()
    };
    if MIDDLES.contains(&&*ending(&key)) {
        key.set_extension("");
    }
    let capture = captures.entry(key).or_default();
    let place = match &*ending(file) {
        "qdstrm" => &mut capture.raw,
        _ if is_database => &mut capture.database,
        _ => &mut capture.report,
    };
    if place.is_none() || ["nsys-rep", "sqlite"].contains(&&*ending(file)) {
        *place = Some(file.into());
    }
}

fn ranks_in(folder: &Folder) -> Vec<Input> {
    let mut manifests = BTreeMap::new();
    let wanted = folder
        .files
        .iter()
        .flat_map(|file| manifest::paths_for(file))
        .filter(|path| is_manifest(path));
    for path in wanted.collect::<BTreeSet<_>>() {
        let (manifest, trouble) = match manifest::read(&path) {
            Ok(None) => continue,
            Ok(manifest) => (manifest, None),
            Err(error) => (
                None,
                Some(format!(
                    "cannot read the manifest {}: {error}.",
                    shown(&path)
                )),
            ),
        };
        let label = name(&path.with_extension(""));
        manifests.insert(
            path,
            Input {
                label,
                manifest,
                trouble,
                ..Input::default()
            },
        );
    }
    let owner = |file: &Path| manifest::paths_for(file).find(|path| manifests.contains_key(path));

    let (mut captures, mut others) = (BTreeMap::new(), Vec::new());
    for file in &folder.files {
        match &*ending(file) {
            "qdstrm" if report_file::check_raw(file).is_ok() => add_file(&mut captures, file),
            // `summary DIR/*` also names a rank's other files.
            "json" | "log" | "txt" | "qdstrm" | "partial" if owner(file).is_some() => {}
            "html" | "csv" | "json" | "txt" if folder.files.len() > 1 => {}
            "qdstrm" if folder.files.contains(&file.with_extension("nsys-rep")) => {}
            "qdstrm" => others.push(Input {
                label: name(file),
                trouble: Some(absent::raw(&shown(file), file)),
                ..Input::default()
            }),
            _ => add_file(&mut captures, file),
        }
    }
    // A manifest that is given alone stands for its reports.
    for (path, input) in manifests
        .iter()
        .filter(|(path, _)| !folder.is_whole && folder.files.contains(*path))
    {
        let files = input
            .manifest
            .iter()
            .flat_map(|manifest| &manifest.files)
            .map(|name| folder.path.join(name));
        let is_new =
            |file: &PathBuf| !folder.files.contains(file) && owner(file).as_ref() == Some(path);
        let is_readable = |file: &PathBuf| {
            (ending(file) == "nsys-rep" && file.exists()) || report_file::check_raw(file).is_ok()
        };
        files
            .filter(|file| is_readable(file) && is_new(file))
            .for_each(|file| add_file(&mut captures, &file));
    }

    let owned: Vec<_> = captures
        .into_values()
        .map(|capture| (owner(capture.path()), capture))
        .collect();
    for (owner, capture) in owned {
        match owner.and_then(|path| manifests.get_mut(&path)) {
            Some(input) => input.captures.push(capture),
            None => others.push(Input {
                label: name(capture.path()),
                captures: vec![capture],
                ..Input::default()
            }),
        }
    }
    for input in manifests.values_mut() {
        let Some(manifest) = &input.manifest else {
            continue;
        };
        let is_gone = |name: &&String| {
            let file = folder.path.join(name);
            name.ends_with(".nsys-rep") && !file.exists() && !file.with_extension("sqlite").exists()
        };
        input.trouble = match manifest.files.iter().find(is_gone) {
            Some(gone) => Some(format!("{gone} is no longer in its folder.")),
            None => input
                .captures
                .is_empty()
                .then(|| absent::reason(manifest, &folder.path)),
        };
    }
    let mut ranks: Vec<Input> = manifests.into_values().chain(others).collect();
    ranks.sort_by_cached_key(|input| {
        let run = input
            .manifest
            .as_ref()
            .map(|own| (own.job, natural(&own.step), own.restart, own.rank));
        (run.is_none(), run, natural(&input.label))
    });
    ranks
}

/// Sorts `report2` ahead of `report10`.
fn natural(text: &str) -> Vec<Vec<u8>> {
    let parts = text
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padding = |part: &[u8]| {
        if part[0].is_ascii_digit() {
            20_usize.saturating_sub(part.len())
        } else {
            0
        }
    };
    parts
        .map(|part| [&vec![b'0'; padding(part)][..], part].concat())
        .collect()
}

fn run_of(input: &Input) -> Option<String> {
    let Manifest {
        job, step, restart, ..
    } = input.manifest.as_ref()?;
    Some(if *restart == 0 {
        format!("{job}.{step}")
    } else {
        format!("{job}.{step}r{restart}")
    })
}

pub fn find(paths: &[PathBuf]) -> Result<Found> {
    let folders = by_folder(paths)?;
    let mut found = Found {
        title: title(paths),
        ranks: Vec::new(),
        absent: Vec::new(),
    };
    for folder in &folders {
        let (mut ranks, path) = (ranks_in(folder), &folder.path);
        ensure!(
            !ranks.is_empty(),
            "{} holds no .nsys-rep, .qdstrm or .sqlite file, and no manifest. {}",
            shown(path),
            hint(path)
        );
        let place = if folders.len() > 1 {
            shown(&path.join(""))
        } else {
            String::new()
        };
        let several_runs = BTreeSet::from_iter(ranks.iter().filter_map(run_of)).len() > 1;
        for run in ranks.chunk_by_mut(|a, b| run_of(a) == run_of(b)) {
            let step = run_of(&run[0])
                .filter(|_| several_runs)
                .map_or(String::new(), |step| step + "/");
            let prefix = format!("{place}{step}");
            for input in run.iter_mut() {
                let own = input
                    .manifest
                    .as_ref()
                    .map_or(input.label.clone(), |manifest| manifest.rank.to_string());
                (input.label, input.prefix) = (format!("{prefix}{own}"), prefix.clone());
            }
            if folder.is_whole {
                let manifests = run.iter().filter_map(|input| input.manifest.as_ref());
                found.absent.extend(absent::of_step(
                    &manifests.map(|own| (own.rank, own)).collect(),
                    &prefix,
                ));
            }
        }
        found.ranks.extend(ranks);
    }
    Ok(found)
}

fn hint(folder: &Path) -> String {
    let below = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    match below
        .filter(|path| path.is_dir() && name(path).starts_with("nsys-"))
        .max_by_key(|path| natural(&name(path)))
    {
        Some(newest) => format!("Name a step's folder, such as {}.", shown(&newest)),
        None => "Name the folder from the job's line 'nsys: reports go to'.".into(),
    }
}

fn title(paths: &[PathBuf]) -> String {
    match paths {
        [first, others @ ..] if !others.is_empty() => {
            format!("{} and {} more", shown(first), others.len())
        }
        _ => paths.iter().map(|path| shown(path)).collect(),
    }
}
