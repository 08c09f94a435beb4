//! Lets a program inside Apptainer reach nsys, whose libraries and scratch folder lie outside the image.

use super::environment::{PRELOAD, Variables, get};
use slurm_nsys_policy::injection::Change;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::PathBuf;

/// How much of a script is searched.
const MAX_SCRIPT: u64 = 64 << 10;

/// A container's start, as far as the command or its script shows it.
pub struct Apptainer {
    words: Vec<String>,
}

impl Apptainer {
    pub fn find(command: &[OsString]) -> Option<Apptainer> {
        let mut text: Vec<u8> = command.join(OsStr::new(" ")).into_encoded_bytes();
        // The second word may be a script for `bash`. A SIF image starts as a script does.
        for file in command.iter().take(2).filter(|path| std::path::Path::new(path).is_file()) {
            let mut start = Vec::new();
            let _ = std::fs::File::open(file).and_then(|file| file.take(MAX_SCRIPT).read_to_end(&mut start));
            text.extend([b' '].iter().chain(&start).filter(|_| start.starts_with(b"#!") || !start.contains(&0)));
        }
        let words: Vec<String> = String::from_utf8_lossy(&text).split_whitespace().map(String::from).collect();
        let is_runtime = |word: &String| {
            let name = word.rsplit(['/', '(', '"', '\'', '=']).next().unwrap_or_default();
            ["apptainer", "singularity", "run-singularity"].contains(&name.split('\0').next().unwrap_or_default())
        };
        let at = words.iter().position(is_runtime)?;
        Some(Apptainer { words: words[at..].to_vec() })
    }

    /// Short flags can be run together.
    fn has(&self, long: &[&str], short: &[char]) -> bool {
        let is_short = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.len() <= 4;
        let before_image = self.words.iter().take_while(|word| !word.ends_with(".sif") && !word.contains("://"));
        before_image.into_iter().any(|word| long.contains(&word.as_str()) || (is_short(word) && word.contains(short)))
    }

    /// A writable image cannot take new mount points, and Apptainer would refuse to start.
    pub fn obstacle(&self) -> Option<String> {
        self.has(&["--writable"], &['w']).then(|| {
            "nothing is traced inside Apptainer: with --writable, nsys cannot be mounted. Use --writable-tmpfs.".into()
        })
    }

    /// Adds to `changes`, which are nsys's. The user's own mounts and variables stay.
    pub fn extend(&self, user: &Variables, mounts: &[PathBuf], changes: &mut Vec<Change>) {
        // Apptainer ignores a variable of its older name once that of its own is set.
        let is_singularity = self.words[0].ends_with("singularity") && !is_on_path(user, "apptainer");
        let append = |suffix: &OsStr, separator: &str, value: &OsStr| {
            let names = ["APPTAINER", "SINGULARITY"].map(|prefix| [prefix.as_ref(), suffix].join(OsStr::new("")));
            let own = names.iter().skip(is_singularity.into()).find(|name| get(user, name).is_some());
            let name = own.unwrap_or(&names[usize::from(is_singularity)]).clone();
            let before = get(user, &name).cloned();
            let kept = before.iter().filter(|own| !own.is_empty()).map(OsString::as_os_str);
            let after = kept.chain([value]).collect::<Vec<_>>().join(OsStr::new(separator));
            Change { name, before, after }
        };
        let is_clean = self.has(&["--cleanenv", "--containall", "--compat"], &['e', 'C']);
        let mut more = Vec::new();
        for change in changes.iter().filter(|_| is_clean) {
            let suffix = [OsStr::new("ENV_"), &change.name].join(OsStr::new(""));
            // The host's own preloads were not meant for the container.
            let own = change.before.as_ref().filter(|own| change.name == PRELOAD && !own.is_empty());
            let value = change.after.to_str().and_then(|all| all.get(own?.len() + 1..)).map(OsStr::new);
            more.push(append(&suffix, ":", value.unwrap_or(&change.after)));
        }
        let quoted = mounts.iter().map(|path| path.display().to_string().replace('"', "\"\""));
        let lines: Vec<String> = quoted.map(|path| format!("type=bind,\"src={path}\",\"dst={path}\"")).collect();
        more.push(append("_MOUNT".as_ref(), "\n", lines.join("\n").as_ref()));
        changes.extend(more);
    }
}

fn is_on_path(user: &Variables, name: &str) -> bool {
    get(user, "PATH".as_ref()).is_some_and(|path| std::env::split_paths(path).any(|folder| folder.join(name).exists()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(command: &str) -> Option<Apptainer> {
        Apptainer::find(&command.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn only_flags_before_the_image_are_apptainers() {
        assert!(find("python train.py --name=my-apptainer").is_none());
        assert!(find("env A=1 /usr/bin/apptainer exec -ew box app").unwrap().obstacle().is_some());
        assert!(find("singularity run --writable-tmpfs a.sif app -w").unwrap().obstacle().is_none());
    }
}
