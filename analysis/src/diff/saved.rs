//! Reads what `summary --json` has printed.

use crate::summary::Summary;
use crate::summary::model::FORMAT_VERSION;
use crate::text::shown;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use slurm_nsys_job::manifest::is_manifest;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 2 << 30;
const FIX: &str = "Save one with 'slurm-nsys summary RUN --json >FILE'";
/// Editors put this in front of UTF-8.
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Tells a saved summary from a report, a manifest and a directory. A pipe can only be a summary.
pub fn is_saved_summary(path: &Path) -> bool {
    let starts_as_json = || {
        let mut start = Vec::new();
        let _ = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
        start.trim_ascii_start().starts_with(b"{")
    };
    let is_named_so = path
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
    let is_other =
        |file: fs::Metadata| file.is_dir() || file.is_file() && !is_named_so && !starts_as_json();
    !is_manifest(path) && path.metadata().is_ok_and(|file| !is_other(file))
}

/// The fields that tell a summary from other JSON, and its version.
#[derive(Deserialize)]
struct Head {
    format_version: u32,
    #[serde(rename = "tables")]
    _tables: serde::de::IgnoredAny,
}

pub fn load(path: &Path) -> Result<Summary> {
    let (name, mut bytes) = (shown(path), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{name} is larger than 2 GiB. Name the run itself."
    );
    let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    let no_summary = || format!("{name} is no whole summary in UTF-8. {FIX}");
    let Head { format_version, .. } = serde_json::from_slice(text).with_context(no_summary)?;
    ensure!(
        format_version <= FORMAT_VERSION,
        "{name} has format version {format_version}, which takes a later slurm-nsys."
    );
    let summary: Summary = serde_json::from_slice(text).with_context(no_summary)?;
    Ok(Summary {
        title: name,
        ..summary
    })
}
