//! Chooses the directory below which nsys gets its scratch directory.

use crate::files::free_bytes;
use slurm_nsys_job::notice::{Code, Notice};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, io};

const LEAST_FREE_BYTES: u64 = 64 << 20;

/// Tries the site's directory, TMPDIR and /tmp, in that order. Adds a sentence to `notes` for each
/// that does not work.
pub fn first_that_works<T>(
    site: Option<&Path>,
    node: &str,
    notes: &mut Vec<String>,
    mut attempt: impl FnMut(&Path) -> io::Result<T>,
) -> Result<T, Notice> {
    let own = env::var_os("TMPDIR")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let mut bases: Vec<PathBuf> = site
        .map(Path::to_owned)
        .into_iter()
        .chain(own)
        .chain(["/tmp".into()])
        .collect();
    let mut seen = BTreeSet::new();
    bases.retain(|base| seen.insert(base.clone()));
    for base in bases {
        match attempt(&base) {
            Ok(scratch) => return Ok(scratch),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => notes.push(format!(
                "cannot use {} on {node} for scratch: it has less than {} MiB free.",
                base.display(),
                LEAST_FREE_BYTES >> 20
            )),
            Err(error) => notes.push(format!(
                "cannot use {} on {node} for scratch: {}.",
                base.display(),
                error.kind()
            )),
        }
    }
    Err(Notice::new(
        Code::NoScratch,
        format!("nsys has no scratch folder on {node}."),
        "Set TMPDIR to one that you can write, and that has room.",
    ))
}

/// Returns the directory's path without links, if nsys can use that path and there is enough free
/// space.
pub fn check_base(base: &Path) -> io::Result<PathBuf> {
    let base = base.canonicalize()?;
    // nsys expands % in its output's path, and the others have a meaning in LD_PRELOAD.
    if base
        .to_str()
        .is_none_or(|text| text.contains(['%', ':', ' ', '$']))
    {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    if free_bytes(&base) < LEAST_FREE_BYTES {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(base)
}
