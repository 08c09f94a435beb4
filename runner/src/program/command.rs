//! Finds and executes the user's program as Slurm would have. Slurm has looked up the runner
//! instead, and its search differs from that of `execvp`.

use crate::sys;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use slurm_nsys_protocol::text::say;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// The first word is also the path to execute.
    argv: Vec<OsString>,
}

fn joined(parts: &[&OsStr]) -> OsString {
    parts.join(OsStr::new("/"))
}

fn look_up(
    name: &OsStr,
    search: &OsStr,
    cwd: &OsStr,
    is_candidate: impl Fn(&Path) -> bool,
) -> OsString {
    match name.as_bytes().first() {
        Some(b'/') => name.into(),
        Some(b'.') => joined(&[cwd, name]),
        // Even a name with a slash in it is tried under each entry.
        _ => (search.as_bytes().split(|byte| *byte == b':'))
            .filter(|directory| !directory.is_empty())
            .map(|directory| joined(&[OsStr::from_bytes(directory), name]))
            .find(|path| is_candidate(path.as_ref()))
            .unwrap_or_else(|| name.into()),
    }
}

impl Program {
    /// `broadcast` is the name that `--bcast` gives its copy inside a directory.
    pub fn resolve(mut argv: Vec<OsString>, broadcast: &str) -> Program {
        if let Some(name) = argv.first_mut() {
            let search = env::var_os("PATH").unwrap_or_default();
            let cwd = env::current_dir().unwrap_or_else(|_| ".".into());
            let is_candidate = |path: &Path| path.metadata().is_ok_and(|file| !file.is_dir());
            *name = look_up(name, &search, cwd.as_os_str(), is_candidate);
            if name.as_bytes().ends_with(b"/") {
                name.push(broadcast);
            }
        }
        Program { argv }
    }

    pub fn words(&self) -> &[OsString] {
        &self.argv
    }

    pub fn path(&self) -> &Path {
        self.argv.first().map_or(Path::new(""), Path::new)
    }

    /// If that fails, the process exits with the error's number, as Slurm does.
    pub fn exec(&self, environment: &[OsString]) -> ! {
        let c_strings = |list: &[OsString]| -> Vec<CString> {
            list.iter()
                .filter_map(|word| CString::new(word.as_bytes()).ok())
                .collect()
        };
        let argv = c_strings(&self.argv);
        let Some(path) = argv.first() else {
            say("no executable program is specified for this task.");
            sys::exit_now(2);
        };
        let Err(errno) = nix::unistd::execve(path, &argv, &c_strings(environment));
        let hint = match errno {
            Errno::ENOENT if self.path().exists() => " (its interpreter is missing)",
            _ => "",
        };
        say(&format!(
            "execve(): {}: {}{hint}",
            self.path().display(),
            errno.desc()
        ));
        sys::exit_now(errno as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_looked_up_as_slurm_does() {
        let exists = |path: &Path| {
            ["/b/x", "/b/sub/x", "/c/x"]
                .iter()
                .any(|known| path == Path::new(known))
        };
        for (name, found) in [
            ("x", "/b/x"),
            ("sub/x", "/b/sub/x"),
            ("./x", "/w/./x"),
            ("/x", "/x"),
            ("y", "y"),
        ] {
            assert_eq!(
                look_up(name.as_ref(), "/a::/b:/c".as_ref(), "/w".as_ref(), exists),
                found
            );
        }
    }
}
