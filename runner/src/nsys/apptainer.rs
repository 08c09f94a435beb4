//! Lets a program inside Apptainer reach nsys, whose libraries and scratch directory lie outside
//! the image.

use slurm_nsys_job::injection::Change;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_node::nsys::environment::get;
use slurm_nsys_node::nsys::environment::{PRELOAD, Variables};
use slurm_nsys_node::paths::on_path;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::PathBuf;

/// No more than this many bytes of a script are searched for a container.
const MAX_SCRIPT: u64 = 64 << 10;

/// These are the flags of `exec` and `run` whose value may be the next word.
const TAKE_A_VALUE: &str = "-B --bind --mount --env --env-file -H --home --pwd --cwd -o --overlay -S --scratch -W \
     --workdir --app --hostname --network --network-args --dns --no-mount --security --fusemount \
     --memory --cpus --device";

/// The ways in which the task starts containers, as far as its command or its script shows them.
pub struct Apptainer {
    is_named_singularity: bool,
    flags: Vec<String>,
}

/// Takes the words after a runtime's name, and returns their flags if they start a container.
fn flags_of_start<'a>(words: &[&'a str]) -> Option<Vec<&'a str>> {
    let mut words = words
        .iter()
        .copied()
        .filter(|word| *word != "\\")
        .skip_while(|word| word.starts_with('-'));
    words
        .next()
        .filter(|command| ["exec", "run", "shell"].contains(command))?;
    let mut flags = Vec::new();
    while let Some(flag) = words.next().filter(|word| word.starts_with('-')) {
        flags.push(flag);
        TAKE_A_VALUE
            .split(' ')
            .any(|known| known == flag)
            .then(|| words.next());
    }
    Some(flags)
}

impl Apptainer {
    pub fn find(command: &[OsString]) -> Option<Apptainer> {
        let mut text: Vec<u8> = command.join(OsStr::new(" ")).into_encoded_bytes();
        // The second word may be a script for `bash`. A SIF image starts as a script does.
        for file in command
            .iter()
            .take(2)
            .filter(|path| std::path::Path::new(path).is_file())
        {
            let mut start = Vec::new();
            let _ = std::fs::File::open(file)
                .and_then(|file| file.take(MAX_SCRIPT).read_to_end(&mut start));
            text.extend(
                [b' ']
                    .iter()
                    .chain(&start)
                    .filter(|_| start.starts_with(b"#!") || !start.contains(&0)),
            );
        }
        let text = String::from_utf8_lossy(&text);
        let words: Vec<&str> = text.split_whitespace().collect();
        let start = |(at, word): (usize, &&str)| match word.rsplit(['/', '(', '"', '\'']).next()? {
            name @ ("apptainer" | "singularity") => {
                Some((name == "singularity", flags_of_start(&words[at + 1..])?))
            }
            "run-singularity" => Some((true, Vec::new())),
            _ => None,
        };
        let (names, flags): (Vec<bool>, Vec<Vec<&str>>) =
            words.iter().enumerate().filter_map(start).unzip();
        Some(Apptainer {
            is_named_singularity: *names.first()?,
            flags: flags.concat().into_iter().map(String::from).collect(),
        })
    }

    /// Returns whether any of these flags is given. Short flags can be run together.
    fn has(&self, long: &[&str], short: &[char]) -> bool {
        let is_short = |flag: &str| flag[1..].chars().all(|c| c.is_ascii_alphabetic());
        self.flags
            .iter()
            .any(|flag| long.contains(&flag.as_str()) || (is_short(flag) && flag.contains(short)))
    }

    /// A writable image cannot take new mount points, and Apptainer would refuse to start.
    pub fn obstacle(&self) -> Option<Notice> {
        self.has(&["--writable"], &['w']).then(|| {
            Notice::new(
                Code::ApptainerWritable,
                "nothing is traced inside Apptainer: with --writable, nsys cannot be mounted.",
                "Use --writable-tmpfs.",
            )
        })
    }

    /// Extends nsys's `changes` by the variables that carry them, and the `mounts`, into the
    /// container. The user's own mounts and variables stay.
    pub fn extend(&self, user: &Variables, mounts: &[PathBuf], changes: &mut Vec<Change>) {
        // Apptainer ignores a variable of its older name once that of its own is set.
        let is_singularity = self.is_named_singularity && on_path("apptainer").is_none();
        let append = |suffix: &OsStr, separator: &str, value: &OsStr| {
            let names = ["APPTAINER", "SINGULARITY"]
                .map(|prefix| [prefix.as_ref(), suffix].join(OsStr::new("")));
            let own = names
                .iter()
                .skip(is_singularity.into())
                .find(|name| get(user, name).is_some());
            let name = own.unwrap_or(&names[usize::from(is_singularity)]).clone();
            let before = get(user, &name).cloned();
            let kept = before
                .iter()
                .filter(|own| !own.is_empty())
                .map(OsString::as_os_str);
            let after = kept
                .chain([value])
                .collect::<Vec<_>>()
                .join(OsStr::new(separator));
            Change {
                name,
                before,
                after,
            }
        };
        let is_clean = self.has(&["--cleanenv", "--containall", "--compat"], &['e', 'C']);
        let mut more = Vec::new();
        for change in changes.iter().filter(|_| is_clean) {
            let suffix = [OsStr::new("ENV_"), &change.name].join(OsStr::new(""));
            // The host's own preloads were not meant for the container.
            let own = change
                .before
                .as_ref()
                .filter(|own| change.name == PRELOAD && !own.is_empty());
            let value = change
                .after
                .to_str()
                .and_then(|all| all.get(own?.len() + 1..))
                .map(OsStr::new);
            more.push(append(&suffix, ":", value.unwrap_or(&change.after)));
        }
        let quoted = mounts
            .iter()
            .map(|path| path.display().to_string().replace('"', "\"\""));
        let lines: Vec<String> = quoted
            .map(|path| format!("type=bind,\"src={path}\",\"dst={path}\""))
            .collect();
        more.push(append("_MOUNT".as_ref(), "\n", lines.join("\n").as_ref()));
        changes.extend(more);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(command: &str) -> Option<Apptainer> {
        Apptainer::find(&command.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn only_flags_before_the_image_are_apptainers() {
        assert!(find("module load apptainer ; python train.py").is_none());
        assert!(
            find("env A=1 /usr/bin/apptainer -q exec -B /a \\ -ew box app")
                .unwrap()
                .obstacle()
                .is_some()
        );
        assert!(
            find("singularity run --writable-tmpfs -B/work $IMAGE app -w")
                .unwrap()
                .obstacle()
                .is_none()
        );
    }
}
