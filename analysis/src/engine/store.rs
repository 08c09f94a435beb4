//! The directory through which the tasks of a step hand their outputs back.
//!
//! It lies beside the reports, since those are known to be shared, or else in the working directory.
//! It holds no export, and so no environment.

use super::work::Work;
use crate::kept;
use crate::options::Options;
use crate::text::shown;
use anyhow::{Context, Result};
use slurm_nsys_node::files::files_in;
use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

const NAME: &str = ".nsys-work";

pub type Outcome<W> = Result<<W as Work>::Output, String>;

pub struct Store(pub PathBuf);

/// Returns the name under which the outcome of this work is stored.
pub fn key<W: Work>(work: &W, options: &Options) -> String {
    let stamps = Vec::from_iter(
        work.files()
            .into_iter()
            .map(|file| kept::stamp(file).unwrap_or_else(|_| format!("{file:?}"))),
    );
    let mut hash = DefaultHasher::new();
    (work.settings(), stamps, &options.nsys_use).hash(&mut hash);
    format!("{}-{:016x}", W::NAME, hash.finish())
}

/// Lists a directory. A network file system remembers that a name was missing, so no name is looked
/// up before it is known to be there.
pub fn names_in(directory: &Path) -> BTreeSet<String> {
    let name = |file: PathBuf| file.file_name()?.to_str().map(String::from);
    files_in(directory).into_iter().filter_map(name).collect()
}

fn bases(file: &Path) -> impl Iterator<Item = PathBuf> {
    let beside = Path::new(".").join(file.parent().unwrap_or(file));
    [beside, ".".into()].into_iter().flat_map(fs::canonicalize)
}

impl Store {
    /// Finds the store that an earlier command has made for this report.
    pub fn find(file: &Path) -> Option<Store> {
        bases(file)
            .find_map(|base| kept::find(&base, NAME))
            .map(Store)
    }

    pub fn open(file: &Path) -> Result<Store> {
        let directory = bases(file).find_map(|base| kept::open(&base, NAME));
        directory.map(Store).with_context(|| {
            format!(
                "--srun needs a private folder beside {} or in this folder, and cannot make one. \
                 Run it from a folder of yours that the nodes share.",
                shown(file)
            )
        })
    }

    pub fn bulk(&self, key: &str) -> PathBuf {
        self.0.join(format!("{key}.bulk"))
    }

    pub fn get<W: Work>(&self, key: &str) -> Option<Outcome<W>> {
        serde_json::from_slice(&fs::read(self.0.join(key)).ok()?).ok()
    }

    /// Moves an outcome into place from the directory `drafts`, after the bulk that the work wrote.
    pub fn put<W: Work>(
        &self,
        key: &str,
        outcome: &Outcome<W>,
        drafts: &Path,
        bulk: &Path,
    ) -> io::Result<()> {
        if bulk.exists() {
            fs::rename(bulk, self.bulk(key))?;
        }
        let draft = tempfile::NamedTempFile::new_in(drafts)?;
        fs::write(&draft, serde_json::to_vec(outcome)?)?;
        draft.as_file().sync_all()?;
        draft.persist(self.0.join(key))?;
        Ok(())
    }

    pub fn remove(&self, key: &str) {
        let _ = fs::remove_file(self.0.join(key));
        let _ = fs::remove_file(self.bulk(key));
    }
}
