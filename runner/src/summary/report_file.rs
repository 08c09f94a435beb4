//! What the first and last bytes of a file tell. nsys gives the same error for a damaged report and a newer one.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

const REPORT_START: &[u8] = b"NVIDIA Tegra Profiler Report ";
const REPORT_END: &[u8] = b"[END]";
const SQLITE_START: &[u8] = b"SQLite format 3\0";
/// The maker's version stands near the end, ahead of its command line.
const TAIL: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Report,
    Sqlite,
}

/// Opening anything but a plain file could block.
fn head(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn format_of(head: &[u8]) -> Option<Format> {
    let formats = [(REPORT_START, Format::Report), (SQLITE_START, Format::Sqlite)];
    formats.into_iter().find_map(|(start, format)| head.starts_with(start).then_some(format))
}

pub fn format(path: &Path) -> Option<Format> {
    format_of(&head(path).ok()?)
}

pub fn ensure_format(path: &Path, wanted: Format) -> Result<(), String> {
    let head = head(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => "you may not read it. Reports are private: ask its owner.".into(),
        _ => format!("{error}."),
    })?;
    match format_of(&head) {
        Some(format) if format == wanted => Ok(()),
        Some(Format::Report) => Err("it is a report. Give it the ending .nsys-rep.".into()),
        Some(Format::Sqlite) => Err("it is an SQLite file. Give it the ending .sqlite.".into()),
        None if head.is_empty() => Err("the file is empty. Was the disk full?".into()),
        None => Err("it is corrupt, or neither a report of nsys nor an SQLite export of one.".into()),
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

/// The last version in the text that is written as nsys writes them: `2023.4.4.54`.
pub fn version_in(text: &[u8]) -> Option<[u32; 4]> {
    text.rsplit(|byte| !byte.is_ascii_digit() && *byte != b'.').find_map(|word| {
        let numbers = str::from_utf8(word).ok()?.split('.').map(|part| part.parse().ok());
        let version: [u32; 4] = numbers.collect::<Option<Vec<u32>>>()?.try_into().ok()?;
        (2018..2100).contains(&version[0]).then_some(version)
    })
}

pub fn made_by(report: &Path) -> Option<[u32; 4]> {
    version_in(&tail(report).ok()?)
}
