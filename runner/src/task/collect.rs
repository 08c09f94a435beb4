//! Follows nsys to its end, and saves whatever it made.

use super::profiler::Profiler;
use super::record::Record;
use super::startup::RESULT;
use super::supervisor::Event;
use super::watchdog::{FINISH_TICKS, Watchdog};
use crate::manifest::{Exit, Outcome};
use crate::sys::Ended;
use slurm_nsys_policy::request::{Capture, Request};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

pub struct Collector<'a> {
    request: &'a Request,
    profiler: Profiler,
    record: Record,
    started: Instant,
    ran_for: Option<Duration>,
    /// Set once the program has ended; to `None` if its status was lost.
    pub program: Option<Option<Ended>>,
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
}

impl<'a> Collector<'a> {
    pub fn new(request: &'a Request, profiler: Profiler, record: Record) -> Self {
        Collector { request, profiler, record, started: Instant::now(), ran_for: None, program: None }
    }

    /// Returns when both nsys and the program are done. After a window, nsys is first.
    pub fn follow(&mut self, events: &Receiver<Event>) {
        let mut watchdog: Option<Watchdog> = None;
        let nsys = loop {
            let event = match &watchdog {
                Some(watchdog) => events.recv_timeout(watchdog.until_next_tick()).ok(),
                None => events.recv().ok(),
            };
            match event {
                Some(Event::NsysExited(exit)) => break Some(exit),
                Some(Event::ProgramEnded(ended)) => {
                    self.program_ended(ended);
                    watchdog = Some(Watchdog::new(FINISH_TICKS));
                }
                None if watchdog.as_mut().is_none_or(|dog| dog.has_hung(&self.profiler.scratch)) => break None,
                None => {}
            }
        };
        if self.program.is_some() {
            self.profiler.scratch.kill_processes();
        }
        self.record.tell(true);
        self.save_results(nsys);
        if self.program.is_none() {
            self.record.save();
            if let Ok(Event::ProgramEnded(ended)) = events.recv() {
                self.program_ended(ended);
            }
        }
        self.record.save();
    }

    /// Removes the scratch folder.
    pub fn into_outcome(self) -> Outcome {
        self.record.manifest.outcome
    }

    fn program_ended(&mut self, ended: Option<Ended>) {
        self.program = Some(ended);
        self.ran_for = Some(self.started.elapsed());
        self.record.manifest.exit = ended.map(|ended| ended.exit);
        match ended {
            Some(Ended { dumped_core: true, .. }) => self.record.warn_now("the program dumped core.".into()),
            Some(_) => {}
            None => self
                .record
                .warn_now("the program's parent was killed, and its exit status is lost. Reporting 1.".into()),
        }
    }

    /// Publishes a file, or else keeps the scratch folder that holds it.
    fn publish(&mut self, file: &Path, ending: &str) -> Option<String> {
        let published = self.record.publish(file, ending);
        if published.is_none() {
            self.profiler.scratch.keep();
        }
        published
    }

    /// `nsys` is `None` if it hung.
    fn save_results(&mut self, nsys: Option<Exit>) {
        let mut files = files_in(&self.profiler.scratch.results());
        let made_report = files.iter().any(|file| has_ending(file, &["nsys-rep", "qdrep"]));
        let clean = nsys == Some(Exit::Code(0));
        if !(made_report && clean) {
            let is_raw =
                |file: &PathBuf| has_ending(file, &["qdstrm"]) && file.metadata().is_ok_and(|file| file.len() > 0);
            files.extend(files_in(self.profiler.scratch.path()).into_iter().filter(is_raw));
        }
        let (mut report, mut raw) = (None, None);
        for file in &files {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let ending = match name.strip_prefix(RESULT).map(|rest| rest.trim_start_matches(['.', '_'])) {
                // `report.json` from --export=json must not collide with the manifest.
                Some("json") => "export.json",
                Some(ending) => ending,
                None if raw.is_none() && has_ending(file, &["qdstrm"]) => "qdstrm",
                None => &name,
            };
            let published = self.publish(file, ending);
            if has_ending(file, &["qdstrm"]) {
                raw = raw.or(published);
            } else if has_ending(file, &["nsys-rep", "qdrep"]) {
                report = report.or(published);
            }
        }
        self.record.manifest.outcome = match (&report, &raw) {
            (Some(_), _) => Outcome::Report,
            (None, Some(_)) => Outcome::Raw,
            (None, None) => Outcome::NoReport,
        };
        if made_report && clean {
            if self.request.extra.has("--stats") {
                self.record.publish(&self.profiler.scratch.log(), "stats.txt");
            }
        } else {
            self.explain(nsys, made_report, raw);
        }
    }

    fn explain(&mut self, nsys: Option<Exit>, made_report: bool, raw: Option<String>) {
        if let (Capture::Time { from, .. }, Some(ran_for)) = (&self.request.capture, self.ran_for)
            && nsys == Some(Exit::Code(0))
            && raw.is_none()
            && ran_for.as_secs() <= from.0.into()
        {
            return self.record.warn_now(format!(
                "no report: the program ended after {:.1} s, and the window was to open at {} s. Start --nsys-capture earlier.",
                ran_for.as_secs_f32(),
                from.0
            ));
        }
        let what = match nsys {
            None => "hung after the program ended, and was killed".into(),
            Some(Exit::Code(0)) if raw.is_some() => "could not convert its capture".into(),
            Some(Exit::Code(0)) => "captured nothing".into(),
            Some(exit) => exit.to_string(),
        };
        let lost = if made_report { "the report may be incomplete" } else { "no report" };
        let mut line = format!("{lost}: nsys {what}{}.", self.profiler.last_words());
        if self.program.is_none() {
            line += " The program runs on.";
        }
        if let Some(raw) = raw {
            line += &format!(" If the raw capture is whole, QdstrmImporter -i {raw} converts it.");
        }
        if let Some(log) = self.record.publish(&self.profiler.scratch.log(), "log") {
            line += &format!(" See {log}, or try another nsys with --nsys-use.");
        }
        self.record.warn_now(line);
    }
}
