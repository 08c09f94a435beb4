//! Recognises nsys's files by their first and last bytes.
//!
//! We cannot leave that to nsys, which gives the same error for a damaged report and
//! a newer one.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// The runner has nsys give this name to its results in scratch.
pub const RESULT_NAME: &str = "report";
/// The endings of a report's name, and of a raw capture's.
pub const REPORT: &[&str] = &["nsys-rep", "qdrep"];
pub const RAW: &[&str] = &["qdstrm"];

const REPORT_START: &[u8] = b"NVIDIA Tegra Profiler Report ";
const NCU_REPORT: &[u8] = b"NVR\0";
const REPORT_END: &[u8] = b"[END]";
/// In a raw capture, this title follows a mark of 8 bytes, and the version of nsys follows it.
const RAW_TITLE: &[u8] = b"NVIDIA Nsight Systems Stream ";
const SQLITE_START: &[u8] = b"SQLite format 3\0";
/// A report has its maker's version within this many bytes of its end, ahead of the command line.
const TAIL: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Report,
    Sqlite,
    Raw,
}

/// A version as nsys writes it: `2023.4.4.54`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version([u32; 4]);

impl Version {
    /// Returns the year and the release's number in it.
    pub fn release(self) -> [u32; 2] {
        [self.0[0], self.0[1]]
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [year, number, patch, _] = self.0;
        write!(f, "{year}.{number}.{patch}")
    }
}

/// Reads a file's first bytes. Only a plain file is opened, as anything else could block.
fn head(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(100).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn format_of(head: &[u8]) -> Option<Format> {
    let formats = [
        (REPORT_START, Format::Report),
        (SQLITE_START, Format::Sqlite),
    ];
    let is_raw = head
        .get(8..)
        .is_some_and(|rest| rest.starts_with(RAW_TITLE));
    let mut found = formats
        .into_iter()
        .filter(|(start, _)| head.starts_with(start))
        .map(|(_, format)| format);
    found.next().or(is_raw.then_some(Format::Raw))
}

pub fn format(path: &Path) -> Option<Format> {
    format_of(&head(path).ok()?)
}

/// Returns the file's first bytes if they are those of the `wanted` format, and else what is wrong.
pub fn ensure_format(path: &Path, wanted: Format) -> Result<Vec<u8>, String> {
    let head = head(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "you may not read it. Reports are private: ask its owner.".into()
        }
        _ => format!("{error}."),
    })?;
    match format_of(&head) {
        Some(format) if format == wanted => Ok(head),
        Some(Format::Report) => Err("it is a report. Give it the ending .nsys-rep.".into()),
        Some(Format::Sqlite) => Err("it is an SQLite file. Give it the ending .sqlite.".into()),
        Some(Format::Raw) => Err("it is a raw capture. Give it the ending .qdstrm.".into()),
        None if head.starts_with(NCU_REPORT)
            || path.extension().is_some_and(|ending| ending == "ncu-repz") =>
        {
            Err(
                "it is a report of Nsight Compute, and not of nsys. Open it with 'ncu --import'."
                    .into(),
            )
        }
        None if head.is_empty() => Err("the file is empty. Was the disk full?".into()),
        None if wanted == Format::Raw => Err("it is corrupt, or no raw capture of nsys.".into()),
        None => {
            Err("it is corrupt, or neither a report of nsys nor an SQLite export of one.".into())
        }
    }
}

fn tail(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    file.take(TAIL).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn is_cut_short(report: &Path) -> bool {
    tail(report).is_ok_and(|bytes| !bytes.ends_with(REPORT_END))
}

pub fn is_whole_report(path: &Path) -> bool {
    format(path) == Some(Format::Report) && !is_cut_short(path)
}

/// The nsys that made a raw capture.
pub struct Maker {
    pub version: Version,
    /// The version with its build, as in `2023.4.4.54-234433681190v0`.
    pub full_version: String,
}

/// Returns the maker of a raw capture, or the reason why no importer can read it.
pub fn check_raw(path: &Path) -> Result<Maker, String> {
    let head = ensure_format(path, Format::Raw)?;
    // nsys writes the closing mark at both ends of the file when it closes the window.
    if !head[..8].ends_with(REPORT_END) {
        return Err(
            "nsys never finished it, as when it is killed while it collects, and no importer can \
             read it. Profile again."
                .into(),
        );
    }
    if is_cut_short(path) {
        return Err(
            "its end is missing, and no importer can read it. Copy it again, or profile again."
                .into(),
        );
    }
    let full_version = head[8 + RAW_TITLE.len()..]
        .split(|byte| *byte == b'!')
        .next()
        .unwrap_or_default();
    let version =
        version_in(full_version).ok_or("it is corrupt: its start names no version of nsys.")?;
    Ok(Maker {
        version,
        full_version: String::from_utf8_lossy(full_version).into(),
    })
}

/// Finds the last version in the text.
pub fn version_in(text: &[u8]) -> Option<Version> {
    text.rsplit(|byte| !byte.is_ascii_digit() && *byte != b'.')
        .find_map(|word| {
            let numbers = str::from_utf8(word)
                .ok()?
                .split('.')
                .map(|part| part.parse().ok());
            let version: [u32; 4] = numbers.collect::<Option<Vec<u32>>>()?.try_into().ok()?;
            (2018..2100)
                .contains(&version[0])
                .then_some(Version(version))
        })
}

pub fn made_by(report: &Path) -> Option<Version> {
    version_in(&tail(report).ok()?)
}
