//! The user's folder in local scratch. An export is many times its report's size and holds the
//! job's environment, so it stays only while it is read. What was read from it is kept.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tempfile::TempDir;

/// Raise it when a digest of the same report would come out differently.
const REVISION: u32 = 2;
const DAY: Duration = Duration::from_secs(24 * 3600);
const KEPT_DAYS: u32 = 30;

pub struct Cache {
    /// `None` if no digest is to be kept, or if its name is taken by something that is not the
    /// user's alone.
    kept: Option<PathBuf>,
    /// For this run's exports.
    pub work: TempDir,
}

/// Names one state of one file.
pub struct Key(String);

impl Key {
    pub fn new(what: &str, report: &Path) -> io::Result<Key> {
        let (path, file) = (report.canonicalize()?, report.metadata()?);
        let times = [
            file.mtime(),
            file.mtime_nsec(),
            file.ctime(),
            file.ctime_nsec(),
        ];
        Ok(Key(format!(
            "{} {REVISION} {what} {path:?} {} {times:?}",
            env!("CARGO_PKG_VERSION"),
            file.len()
        )))
    }
}

impl Cache {
    /// In the first of TMPDIR, the site's folder and /tmp that works.
    pub fn open(site: Option<&Path>, keeps_digests: bool) -> Result<Cache, String> {
        let own = std::env::var_os("TMPDIR")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        let mut bases = own
            .into_iter()
            .chain(site.map(Path::to_owned))
            .chain(["/tmp".into()]);
        let cache = bases.find_map(|base| Cache::open_in(&base, keeps_digests).ok());
        cache.ok_or_else(|| {
            "there is no scratch folder to export into. Set TMPDIR to one that you can write."
                .into()
        })
    }

    fn open_in(base: &Path, keeps_digests: bool) -> io::Result<Cache> {
        let base = base.canonicalize()?;
        let kept = keeps_digests.then(|| users_folder(&base)).flatten();
        kept.iter().for_each(|folder| prune(folder));
        Ok(Cache {
            work: crate::children::private_folder(kept.as_ref().unwrap_or(&base), "nsys-export-")?,
            kept,
        })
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

    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        let file = File::open(self.path(key)?).ok()?;
        let (stored, value): (String, T) = serde_json::from_reader(BufReader::new(&file)).ok()?;
        let _ = file.set_modified(SystemTime::now());
        (stored == key.0).then_some(value)
    }

    /// Whole or not at all. A failure costs only the next run's time.
    pub fn put(&self, key: &Key, value: &impl Serialize) -> Option<()> {
        let draft = tempfile::NamedTempFile::new_in(self.work.path()).ok()?;
        let mut out = BufWriter::new(draft.as_file());
        serde_json::to_writer(&mut out, &(&key.0, value)).ok()?;
        out.flush().ok()?;
        drop(out);
        draft.persist(self.path(key)?).ok().map(drop)
    }
}

fn users_folder(base: &Path) -> Option<PathBuf> {
    let uid = nix::unistd::geteuid().as_raw();
    let folder = base.join(format!("nsys-summary-{uid}"));
    let _may_exist = DirBuilder::new().mode(0o700).create(&folder);
    let is_ours = folder
        .symlink_metadata()
        .is_ok_and(|own| own.is_dir() && own.uid() == uid && own.mode() & 0o77 == 0);
    is_ours.then_some(folder)
}

/// Removes digests that nobody asks for, and the work of runs that were killed.
fn prune(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(file) = entry.metadata() else { continue };
        let age = file
            .modified()
            .ok()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default();
        let _ = match file.is_dir() {
            true if age > DAY => fs::remove_dir_all(entry.path()),
            false if age > KEPT_DAYS * DAY => fs::remove_file(entry.path()),
            _ => Ok(()),
        };
    }
}
