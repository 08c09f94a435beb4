//! Turns a job's id, a parent directory or nothing at all into a run.

use super::scan::{self, Content, Detail, Entry, Found, MAX_DEPTH, MAX_DIRECTORIES};
use crate::input::{Choice, Run};
use crate::text::shown;
use anyhow::{Result, bail};
use std::cell::OnceCell;
use std::path::Path;

/// A command takes so many characters of the line that names a choice.
const MAX_COMMAND_CHARS: usize = 60;

/// A job as the user wrote it: `123`, `123.0`, `123.batch`, `9_2`, `9_2.0` or `123.0r1`.
#[derive(Debug, PartialEq)]
struct Id<'a> {
    job: u32,
    array_task: Option<u32>,
    step: Option<&'a str>,
    restart: Option<u32>,
}

impl Id<'_> {
    fn parse(text: &str) -> Option<Id<'_>> {
        fn split(text: &str, at: char) -> (&str, Option<&str>) {
            text.split_once(at)
                .map_or((text, None), |(first, rest)| (first, Some(rest)))
        }
        let number = |text: Option<&str>| text.map(str::parse::<u32>).transpose().ok();
        let (job, step) = split(text.trim(), '.');
        let (job, array_task) = split(job, '_');
        let (step, restart) = step.map(|step| split(step, 'r')).unzip();
        let is_step = |step: &str| step == "batch" || step.parse::<u32>().is_ok();
        step.is_none_or(is_step).then_some(Id {
            job: job.parse().ok()?,
            array_task: number(array_task)?,
            step,
            restart: number(restart.flatten())?,
        })
    }

    /// One task of an array has the array's id as its own. With `as_array`, that id means them all.
    fn names(&self, run: &Run, as_array: bool) -> bool {
        let is_the_job = match self.array_task {
            Some(_) => (run.array_job, run.array_task) == (Some(self.job), self.array_task),
            None if as_array => run.array_job == Some(self.job),
            None => run.job == self.job,
        };
        is_the_job
            && self.step.is_none_or(|step| step == run.step)
            && self.restart.is_none_or(|restart| restart == run.restart)
    }
}

/// Chooses runs, and says which. Its choices share one quick search of the working directory.
pub struct Chooser<'a> {
    here: &'a Path,
    found_here: OnceCell<Found>,
    say: &'a dyn Fn(&str),
}

/// Says how far a search that has found nothing went.
fn reach(found: &Found) -> String {
    match found.is_cut_short {
        true => format!("in the nearest {MAX_DIRECTORIES} folders below this one"),
        false => format!("in this folder or up to {MAX_DEPTH} levels below it"),
    }
}

/// A stray report or export counts only where no job has left a manifest.
fn candidates(found: &Found) -> Vec<&Entry> {
    let has_jobs = found.runs.iter().any(|entry| entry.run.is_some());
    found
        .runs
        .iter()
        .filter(|entry| entry.run.is_some() || !has_jobs)
        .collect()
}

impl<'a> Chooser<'a> {
    pub fn new(here: &'a Path, say: &'a dyn Fn(&str)) -> Chooser<'a> {
        Chooser {
            here,
            found_here: OnceCell::new(),
            say,
        }
    }

    fn found_here(&self) -> &Found {
        self.found_here
            .get_or_init(|| scan::below(self.here, Detail::Identity))
    }

    fn choose(&self, entry: &Entry, why: &str) -> Choice {
        let run = entry.run.as_ref();
        let about = run.map_or(String::new(), |run| {
            format!(" {}", run.describe(MAX_COMMAND_CHARS))
        });
        (self.say)(&format!("chose {}{why}.{about}", shown(&entry.path)));
        Choice {
            path: entry.path.clone(),
            step: run
                .filter(|_| entry.shares_its_directory)
                .map(Run::step_name),
        }
    }

    fn newest_of(&self, entries: &[&Entry], place: &str, found: &Found) -> Option<Choice> {
        let mut why = match entries.len() {
            1 => String::new(),
            count => format!(", the newest of {count} runs {place}"),
        };
        if found.is_cut_short {
            why += &format!(", though only {MAX_DIRECTORIES} folders were searched");
        }
        Some(self.choose(entries.first()?, &why))
    }

    /// Returns the newest run here.
    pub fn newest(&self) -> Result<Choice> {
        let found = self.found_here();
        match self.newest_of(&candidates(found), "here", found) {
            Some(choice) => Ok(choice),
            None => bail!(
                "there is no run {}. Name the folder from the job's line 'nsys: reports go to'.",
                reach(found)
            ),
        }
    }

    /// Returns the run before the newest one here.
    pub fn second_newest(&self) -> Result<Choice> {
        match candidates(self.found_here()).get(1) {
            Some(entry) => Ok(self.choose(entry, ", the second newest run here")),
            None => bail!(
                "there are no two runs {}. Name the two to compare.",
                reach(self.found_here())
            ),
        }
    }

    /// A directory that holds a run stands for itself, and any other for the newest run below it.
    fn resolve_directory(&self, directory: &Path) -> Choice {
        let (content, name) = (scan::content(directory), shown(directory));
        if content == Content::Manifests {
            return Choice::all_of(directory);
        }
        let found = scan::below(directory, Detail::Identity);
        if content == Content::Captures {
            if found.runs.iter().any(|entry| entry.run.is_some()) {
                (self.say)(&format!(
                    "chose the files in {name} itself. 'slurm-nsys list' shows the runs below it."
                ));
            }
            return Choice::all_of(directory);
        }
        let newest = self.newest_of(&candidates(&found), &format!("below {name}"), &found);
        newest.unwrap_or(Choice::all_of(directory))
    }

    /// Returns what an argument stands for. A file or a directory of that name comes before a job.
    pub fn resolve(&self, argument: &Path) -> Result<Choice> {
        if argument.is_dir() {
            return Ok(self.resolve_directory(argument));
        }
        let text = argument
            .to_str()
            .filter(|_| argument.symlink_metadata().is_err());
        let Some((text, id)) = text.and_then(|text| Some((text, Id::parse(text)?))) else {
            return Ok(Choice::all_of(argument));
        };
        let found = self.found_here();
        let search = |found: &Found| {
            let matching = |as_array| {
                let is_named = |entry: &&Entry| {
                    entry
                        .run
                        .as_ref()
                        .is_some_and(|run| id.names(run, as_array))
                };
                self.newest_of(
                    &Vec::from_iter(found.runs.iter().filter(is_named)),
                    &format!("of job {text}"),
                    found,
                )
            };
            // `9.0` is the step that has written `nsys-9.0`, while `9` is first of all the array.
            matching(id.step.is_none()).or_else(|| matching(id.step.is_some()))
        };
        match search(found).or_else(|| search(&scan::below(self.here, Detail::All))) {
            Some(choice) => Ok(choice),
            None => bail!(
                "there is no run of job {text} {}, and no file of that name. 'slurm-nsys list' \
                 shows the runs; change to the job's folder, or name that.",
                reach(found)
            ),
        }
    }

    /// Resolves each argument. With none, it returns the newest run here.
    pub fn resolve_all(&self, arguments: &[impl AsRef<Path>]) -> Result<Vec<Choice>> {
        if arguments.is_empty() {
            return Ok(vec![self.newest()?]);
        }
        arguments
            .iter()
            .map(|argument| self.resolve(argument.as_ref()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_squeue_would_show_is_an_id() {
        let id = Id {
            job: 9,
            array_task: Some(2),
            step: Some("0"),
            restart: Some(1),
        };
        assert_eq!(Id::parse("9_2.0r1"), Some(id));
        assert!(Id::parse("123.batch").is_some());
        for text in [
            "",
            "out",
            "1.nsys-rep",
            "1.sqlite",
            "9_",
            "1.",
            "-1",
            "1.0.0",
            "99999999999",
        ] {
            assert_eq!(Id::parse(text), None, "{text}");
        }
    }
}
