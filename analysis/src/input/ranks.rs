//! Groups the files of one directory into captures, and gives each capture to its rank.

use super::absent;
use super::directories::Directory;
use super::types::{Capture, Missing, RankInput};
use crate::text::{file_name, shown};
use slurm_nsys_job::manifest::{self, MIDDLES, Manifest, ending, is_manifest};
use slurm_nsys_node::nsys::report_file::{self, Format};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The captures in a directory, by the path that their files have without extensions.
type Captures = BTreeMap<PathBuf, Capture>;
/// The ranks that have a manifest, by the manifest's path.
type Manifests = BTreeMap<PathBuf, RankInput>;

/// Returns the ranks in a directory, sorted by job, step and rank. Files with no manifest come
/// last.
pub fn find_in(directory: &Directory) -> Vec<RankInput> {
    let mut manifests = read_manifests(directory);
    let (mut captures, mut others) = group_files(directory, &manifests);
    for file in files_of_named_manifests(directory, &manifests) {
        add_file(&mut captures, &file);
    }
    for mut capture in captures.into_values() {
        let owner = owner(capture.path(), &manifests);
        capture.window = owner
            .as_ref()
            .and_then(|manifest| window_of(capture.path(), manifest))
            .unwrap_or(0);
        match owner.and_then(|path| manifests.get_mut(&path)) {
            Some(input) => input.captures.push(capture),
            None => others.push(RankInput {
                label: file_name(capture.path()),
                captures: vec![capture],
                ..RankInput::default()
            }),
        }
    }
    for input in manifests.values_mut() {
        if let Some(manifest) = &input.manifest {
            input.missing = missing(manifest, &input.captures, &directory.path);
        }
    }
    let mut ranks: Vec<RankInput> = manifests.into_values().chain(others).collect();
    ranks.sort_by_cached_key(|input| {
        let manifest = input.manifest.as_ref();
        let rank = manifest.map(|own| (own.job, natural_key(&own.step), own.restart, own.rank));
        (rank.is_none(), rank, natural_key(&input.label))
    });
    ranks
}

fn read_manifests(directory: &Directory) -> Manifests {
    let candidates = directory
        .files
        .iter()
        .flat_map(|file| manifest::paths_for(file));
    let paths: BTreeSet<PathBuf> = candidates.filter(|path| is_manifest(path)).collect();
    let mut manifests = Manifests::new();
    for path in paths {
        let mut input = RankInput {
            label: file_name(&path.with_extension("")),
            ..RankInput::default()
        };
        match manifest::read(&path) {
            Ok(None) => continue,
            Ok(manifest) => input.manifest = manifest,
            Err(error) => {
                let reason = format!("cannot read the manifest {}: {error}.", shown(&path));
                input.missing = Some(Missing::Inferred(reason));
            }
        }
        manifests.insert(path, input);
    }
    manifests
}

/// Returns the path of the manifest that a file belongs to.
fn owner(file: &Path, manifests: &Manifests) -> Option<PathBuf> {
    manifest::paths_for(file).find(|path| manifests.contains_key(path))
}

/// Returns the index of a later window, whose number follows the stem of its manifest.
fn window_of(file: &Path, manifest: &Path) -> Option<u32> {
    let (name, stem) = (file_name(file), file_name(&manifest.with_extension("")));
    let number: u32 = name.strip_prefix(&stem)?.split('.').nth(1)?.parse().ok()?;
    number.checked_sub(1)
}

/// Groups the files into captures. A damaged raw capture with no manifest becomes a rank of its
/// own, which says why it cannot be read.
fn group_files(directory: &Directory, manifests: &Manifests) -> (Captures, Vec<RankInput>) {
    let (mut captures, mut damaged) = (Captures::new(), Vec::new());
    for file in &directory.files {
        match &*ending(file) {
            "qdstrm" if report_file::check_raw(file).is_ok() => add_file(&mut captures, file),
            // `summary DIR/*` also names a rank's other files.
            "json" | "log" | "txt" | "qdstrm" | "partial" if owner(file, manifests).is_some() => {}
            "html" | "csv" | "json" | "txt" if directory.files.len() > 1 => {}
            "qdstrm" if directory.files.contains(&file.with_extension("nsys-rep")) => {}
            "qdstrm" => damaged.push(RankInput {
                label: file_name(file),
                missing: Some(absent::only_raw(&shown(file), file)),
                ..RankInput::default()
            }),
            _ => add_file(&mut captures, file),
        }
    }
    (captures, damaged)
}

/// Returns the captures of the manifests that the user has named, since a manifest stands for its
/// rank.
fn files_of_named_manifests(directory: &Directory, manifests: &Manifests) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for (path, input) in manifests {
        if directory.is_whole || !directory.files.contains(path) {
            continue;
        }
        for name in input.manifest.iter().flat_map(|manifest| &manifest.files) {
            let file = directory.path.join(name);
            let is_readable = (ending(&file) == "nsys-rep" && file.exists())
                || report_file::check_raw(&file).is_ok();
            let is_its_own = owner(&file, manifests).as_ref() == Some(path);
            if is_readable && is_its_own && !directory.files.contains(&file) {
                files.push(file);
            }
        }
    }
    files
}

fn missing(manifest: &Manifest, captures: &[Capture], directory: &Path) -> Option<Missing> {
    let is_gone = |name: &&String| {
        let file = directory.join(name);
        name.ends_with(".nsys-rep") && !file.exists() && !file.with_extension("sqlite").exists()
    };
    match manifest.files.iter().find(is_gone) {
        Some(gone) => Some(Missing::Inferred(format!(
            "{gone} is no longer in its folder."
        ))),
        None => captures
            .is_empty()
            .then(|| absent::reason(manifest, directory)),
    }
}

/// Adds a file to its capture. A file of an unknown format is taken for a report, and the attempt
/// to read it then tells the user what it is.
fn add_file(captures: &mut Captures, file: &Path) {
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

/// Returns a key that sorts `report2` ahead of `report10`.
pub fn natural_key(text: &str) -> Vec<Vec<u8>> {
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
