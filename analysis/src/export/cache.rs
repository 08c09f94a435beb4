//! The user's directory in local scratch, which holds exports and cached results.
//!
//! An export is many times the size of its report and holds the job's environment, so it exists
//! only while it is read. The small result that was read from it is kept.

use crate::cleanup::private_directory;
use crate::kept;
use crate::text::file_name;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::TempDir;

const WORK_PREFIX: &str = "nsys-export-";

pub struct Cache {
    /// The directory of cached results. It is `None` if none are to be kept, or if its name is
    /// taken by something that does not belong to the user alone.
    kept: Option<PathBuf>,
    /// The directory for the exports of this process, which is removed at its end.
    work: TempDir,
}

/// Identifies a cached result. The key changes whenever the file that it was read from does.
pub struct Key(String);

impl Key {
    /// Makes the key of a result of the type `tag` that was read from `report` by way of `format`.
    pub fn new(tag: &str, format: &str, report: &Path) -> Result<Key, String> {
        let stamp = kept::stamp(report).map_err(|error| format!("{error}."))?;
        Ok(Key(format!("{tag} {format} {stamp}")))
    }
}

impl Cache {
    /// Opens the cache in the first that works of TMPDIR, the site's scratch directory and /tmp.
    pub fn open(site: Option<&Path>, keeps_results: bool) -> Result<Cache, String> {
        let own = std::env::var_os("TMPDIR")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        let mut bases = own
            .into_iter()
            .chain(site.map(Path::to_owned))
            .chain(["/tmp".into()]);
        let cache = bases.find_map(|base| Cache::open_in(&base, keeps_results).ok());
        cache.ok_or_else(|| {
            "there is no scratch folder to export into. Set TMPDIR to one that you can write."
                .into()
        })
    }

    fn open_in(base: &Path, keeps_results: bool) -> io::Result<Cache> {
        let base = base.canonicalize()?;
        let kept = keeps_results
            .then(|| kept::open(&base, "nsys-summary"))
            .flatten();
        Ok(Cache {
            work: private_directory(kept.as_ref().unwrap_or(&base), WORK_PREFIX)?,
            kept,
        })
    }

    /// Makes an empty directory for one export or conversion.
    pub fn new_work_directory(&self) -> Result<TempDir, String> {
        TempDir::new_in(&self.work).map_err(|error| scratch_failed(self.work.path(), &error))
    }

    fn path(&self, key: &Key) -> Option<PathBuf> {
        let mut hash = DefaultHasher::new();
        key.0.hash(&mut hash);
        Some(
            self.kept
                .as_ref()?
                .join(format!("{:016x}.json", hash.finish())),
        )
    }

    pub fn has(&self, key: &Key) -> bool {
        self.path(key).is_some_and(|path| path.exists())
    }

    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        let file = File::open(self.path(key)?).ok()?;
        let (stored, value): (String, T) = serde_json::from_reader(BufReader::new(&file)).ok()?;
        let _ = file.set_modified(SystemTime::now());
        (stored == key.0).then_some(value)
    }

    /// Stores a result atomically. Callers may ignore a failure, which only costs the next run
    /// time.
    pub fn put(&self, key: &Key, value: &impl Serialize) -> Option<()> {
        let draft = tempfile::NamedTempFile::new_in(self.work.path()).ok()?;
        let mut out = BufWriter::new(draft.as_file());
        serde_json::to_writer(&mut out, &(&key.0, value)).ok()?;
        out.flush().ok()?;
        drop(out);
        draft.persist(self.path(key)?).ok().map(drop)
    }
}

/// Explains a failure in a work directory. It names the directory above our own, since that is the
/// one that the user can change.
pub fn scratch_failed(directory: &Path, error: &dyn std::fmt::Display) -> String {
    let is_ours = |path: &&Path| file_name(path).starts_with(WORK_PREFIX);
    let base = directory.ancestors().find(is_ours).and_then(Path::parent);
    format!(
        "cannot export into {}: {error}. Set TMPDIR to a folder with room, or lower --jobs.",
        base.unwrap_or(directory).display()
    )
}
