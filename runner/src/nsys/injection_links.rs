//! Cuts the program's new processes off from nsys once collection is over.
//!
//! Up to 2023.4 at least, a process that loads nsys's libraries exits if it cannot reach the agent.
//! So the program gets those libraries through links in scratch, and afterwards the links are
//! swapped for links to an empty library.

use slurm_nsys_job::injection::Change;
use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Each pair is a replacement link, and the path over which it will be renamed. The replacements
/// are made beforehand, so that a swap needs no disk space.
#[derive(Default)]
pub struct InjectionLinks {
    preloaded: Vec<(PathBuf, PathBuf)>,
    loaded_later: Vec<(PathBuf, PathBuf)>,
    /// The directories of nsys that the links lead to.
    pub directories: Vec<PathBuf>,
}

impl InjectionLinks {
    /// Rewrites the libraries in `changes` that nsys added.
    pub fn install(scratch: &Path, changes: &mut [Change]) -> io::Result<InjectionLinks> {
        let empty = scratch.join("empty.so");
        fs::write(&empty, empty_library()?)?;
        let (mut injection, mut links) = (InjectionLinks::default(), BTreeMap::new());
        for change in changes {
            let is_preload = change.name == "LD_PRELOAD";
            if !is_preload && !change.name.as_bytes().ends_with(b"INJECTION64_PATH") {
                continue;
            }
            let own: Vec<PathBuf> = change.before.iter().flat_map(env::split_paths).collect();
            let mut entries: Vec<PathBuf> = env::split_paths(&change.after).collect();
            for entry in entries
                .iter_mut()
                .filter(|entry| entry.is_absolute() && !own.contains(entry))
            {
                let (Some(directory), Some(name)) = (entry.parent(), entry.file_name()) else {
                    continue;
                };
                if !links.contains_key(directory) {
                    links.insert(
                        directory.to_owned(),
                        injection.link_directory(scratch, directory)?,
                    );
                }
                let stub = disabled_copy(&links[directory]).join(name);
                if is_preload {
                    let _ = fs::remove_file(&stub);
                    symlink(&empty, stub)?;
                } else {
                    let next = scratch.join(format!("stub{}", injection.loaded_later.len()));
                    symlink(&empty, &next)?;
                    injection.loaded_later.push((next, stub));
                }
                *entry = links[directory].join(name);
            }
            change.after = env::join_paths(entries).map_err(io::Error::other)?;
        }
        Ok(injection)
    }

    /// The whole directory is linked, since a library finds its neighbours by its own path.
    fn link_directory(&mut self, scratch: &Path, directory: &Path) -> io::Result<PathBuf> {
        let link = scratch.join(format!("lib{}", self.preloaded.len()));
        symlink(directory, &link)?;
        self.directories.push(directory.into());
        fs::create_dir(disabled_copy(&link))?;
        for name in fs::read_dir(directory)?
            .flatten()
            .map(|entry| entry.file_name())
        {
            symlink(directory.join(&name), disabled_copy(&link).join(name))?;
        }
        symlink(disabled_copy(&link), link.with_extension("next"))?;
        self.preloaded
            .push((link.with_extension("next"), link.clone()));
        Ok(link)
    }

    /// Keeps new processes from loading nsys. The agent still lives, so a process that is halfway
    /// through loading it can finish.
    pub fn stop_preloading(&mut self) {
        swap(&mut self.preloaded);
    }

    /// Also keeps NVTX and CUDA from finding a profiler. This is for when the agent has gone.
    pub fn disable_all(&mut self) {
        swap(&mut self.loaded_later);
        swap(&mut self.preloaded);
    }
}

fn swap(links: &mut Vec<(PathBuf, PathBuf)>) {
    for (replacement, path) in links.drain(..) {
        let _ = fs::rename(replacement, path);
    }
}

/// Returns the directory that mirrors a linked one, except that the injected libraries in it are
/// empty.
fn disabled_copy(link: &Path) -> PathBuf {
    link.with_extension("off")
}

/// Builds a 64-bit shared object with no code and no symbol, for the machine that we were built
/// for. Having no code, it loads from a `noexec` file system too.
fn empty_library() -> io::Result<Vec<u8>> {
    use elf::abi::*;
    const HEADERS: u64 = 64;
    const DYNAMIC: u64 = HEADERS + 3 * 56;
    /// These zeros serve as the symbol table and the string table.
    const TABLES: u64 = DYNAMIC + 5 * 16;
    const END: u64 = TABLES + 24;

    let mut own = [0; 64];
    fs::File::open("/proc/self/exe")?.read_exact(&mut own)?;
    let (ident, machine, flags) = (&own[..16], &own[18..20], &own[48..52]);
    let mut file = [ident, &ET_DYN.to_ne_bytes(), machine, &1u32.to_ne_bytes()].concat();
    file.extend([0, HEADERS, 0].map(u64::to_ne_bytes).concat());
    file.extend(flags);
    file.extend([64, 56, 3, 0, 0, 0].map(u16::to_ne_bytes).concat());
    let segments = [
        (PT_LOAD, 0, END, 1 << 16),
        (PT_DYNAMIC, DYNAMIC, 5 * 16, 8),
        (PT_GNU_STACK, 0, 0, 16),
    ];
    for (kind, at, size, align) in segments {
        file.extend([kind, PF_R | PF_W].map(u32::to_ne_bytes).concat());
        file.extend(
            [at, at, at, size, size, align]
                .map(u64::to_ne_bytes)
                .concat(),
        );
    }
    for (tag, value) in [
        (DT_SYMTAB, TABLES),
        (DT_SYMENT, 24),
        (DT_STRTAB, TABLES),
        (DT_STRSZ, 1),
        (DT_NULL, 0),
    ] {
        file.extend([tag as u64, value].map(u64::to_ne_bytes).concat());
    }
    file.resize(END as usize, 0);
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn disabled_links_leave_a_library_that_loads_quietly_and_the_users_own() {
        let (nsys, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(nsys.path().join("proxy.so"), "no library").unwrap();
        fs::write(nsys.path().join("neighbour"), "here").unwrap();
        let after = format!("/mine.so:{}/proxy.so", nsys.path().display()).into();
        let mut changes = [Change {
            name: "LD_PRELOAD".into(),
            before: Some("/mine.so".into()),
            after,
        }];
        let mut injection = InjectionLinks::install(scratch.path(), &mut changes).unwrap();
        let proxy = Path::new(
            changes[0]
                .after
                .to_str()
                .unwrap()
                .strip_prefix("/mine.so:")
                .unwrap(),
        );
        assert_eq!(fs::read(proxy).unwrap(), b"no library");

        injection.disable_all();
        let run = Command::new("cat")
            .arg(proxy.with_file_name("neighbour"))
            .env("LD_PRELOAD", proxy)
            .output()
            .unwrap();
        assert_eq!(
            (
                &run.stdout[..],
                String::from_utf8_lossy(&run.stderr).as_ref()
            ),
            (&b"here"[..], "")
        );
    }
}
