//! The one archive that carries the results away from the machine.

use crate::journal::Journal;
use crate::machine::Account;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const MAX_BYTES: u64 = 16 << 20;

/// All files below the folder whose names match the pattern.
pub fn files_below(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!(
        "{}/**/{pattern}",
        glob::Pattern::escape(&folder.to_string_lossy())
    );
    glob::glob(&pattern)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|path| path.is_file())
        .collect()
}

/// Writes the archive, or replaces it whole. While it is larger than `max_bytes`, the largest file
/// is left out for good, and the journal says so.
pub fn pack(results: &Path, journal: &mut Journal, target: &Path, max_bytes: u64) -> Result<()> {
    loop {
        journal.save(results)?;
        let draft = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(target))?;
        let status = Command::new("tar")
            .arg("-czC")
            .arg(results)
            .arg(".")
            .stdout(draft.reopen()?)
            .status()?;
        // Status 1 means that a file changed meanwhile, as a daemon's log does.
        ensure!(matches!(status.code(), Some(0 | 1)), "tar failed: {status}");
        if draft.as_file().metadata()?.len() <= max_bytes {
            // It stays private, since nsys records the environments of the processes that it can read.
            std::os::unix::fs::fchown(&draft, Account::of_sudo().map(|user| user.uid), None)?;
            draft.persist(target)?;
            return Ok(());
        }
        let size = |file: &PathBuf| file.metadata().map_or(0, |file| file.len());
        let largest = files_below(results, "*")
            .into_iter()
            .max_by_key(size)
            .context("there is nothing to pack")?;
        let name = largest.strip_prefix(results)?.display();
        journal.notes.push(format!(
            "{name} ({} bytes) was left out, to keep the archive small.",
            size(&largest)
        ));
        fs::remove_file(&largest)?;
    }
}

pub fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    let file =
        fs::File::open(archive).with_context(|| format!("cannot read {}", archive.display()))?;
    let status = Command::new("tar")
        .args(["--no-same-owner", "-xzC"])
        .arg(folder)
        .stdin(file)
        .status()?;
    ensure!(
        status.success(),
        "{} is damaged, or no archive of the GPU kit. Copy it again",
        archive.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Read;

    #[test]
    fn the_largest_files_are_left_out_and_named_until_the_archive_fits() {
        let [results, out] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::create_dir(results.path().join("step")).unwrap();
        for (name, size) in [
            ("step/large", 300_000),
            ("medium", 200_000),
            ("small", 50_000),
        ] {
            let mut noise = fs::File::open("/dev/urandom").unwrap().take(size);
            std::io::copy(
                &mut noise,
                &mut fs::File::create(results.path().join(name)).unwrap(),
            )
            .unwrap();
        }
        let archive = out.path().join("results.tar.gz");
        pack(results.path(), &mut Journal::default(), &archive, 100_000).unwrap();
        unpack(&archive, out.path()).unwrap();

        assert_eq!(
            ["step/large", "medium", "small"].map(|name| out.path().join(name).exists()),
            [false, false, true]
        );
        let notes = Journal::load(out.path()).unwrap().notes;
        assert!(
            notes[0].starts_with("step/large (300000 bytes)") && notes[1].starts_with("medium"),
            "{notes:?}"
        );
    }
}
