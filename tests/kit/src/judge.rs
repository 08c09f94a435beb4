//! Converts and judges an archive of results, with the kit's own `slurm-nsys`.

use crate::journal::{self, Journal, ROUNDS, SELFTESTS, Training, WAYS};
use crate::{archive, machine};
use anyhow::{Context, Result};
use serde_json::Value;
use slurm_nsys_protocol::text::clean;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};

struct Judge {
    product: PathBuf,
    nsys: PathBuf,
    results: PathBuf,
    journal: Journal,
    failures: usize,
    has_seen_kernels: bool,
}

/// What a report of the training loop holds.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Counts {
    iterations: u64,
    kernels: u64,
    cublas_ranges: u64,
}

pub fn judge(kit: &Path, archive: &Path, nsys: Option<&Path>) -> Result<ExitCode> {
    let results = tempfile::tempdir()?;
    archive::unpack(archive, results.path())?;
    let mut judge = Judge {
        product: kit.join("usr/bin/slurm-nsys"),
        nsys: machine::nsys(nsys)?.0,
        journal: Journal::load(results.path())?,
        results: results.path().into(),
        failures: 0,
        has_seen_kernels: false,
    };
    judge.describe_the_run();
    judge.convert()?;
    judge.selftest(SELFTESTS[0])?;
    if judge.journal.ran(SELFTESTS[1]).is_some() {
        judge.selftest(SELFTESTS[1])?;
    }
    judge.training();

    println!();
    match (judge.has_seen_kernels, judge.journal.has_gpu) {
        (true, _) => {}
        (false, true) => judge.verdict(
            "failed",
            "gpu",
            "The machine has a GPU, and no check saw its kernels.",
        ),
        (false, false) => {
            println!("No kernel was recorded, so this run proves nothing about a GPU.")
        }
    }
    println!("Failed checks: {}.", judge.failures);
    Ok(ExitCode::from(u8::from(judge.failures > 0)))
}

fn say(text: &str) {
    for line in text.lines() {
        println!("{}", clean(line, 4000));
    }
}

impl Judge {
    fn verdict(&mut self, result: &str, id: &str, detail: &str) {
        self.failures += usize::from(result == "failed");
        self.has_seen_kernels |=
            result == "passed" && ["cuda-kernels", "training-kernels"].contains(&id);
        say(&format!("{result:8} {id:21} {detail}"));
    }

    /// Runs `slurm-nsys` in the folder of results. The last argument names the nsys.
    fn product(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Output> {
        let mut command = Command::new(&self.product);
        command
            .args(arguments)
            .arg(format!("--nsys-use={}", self.nsys.display()));
        command
            .current_dir(&self.results)
            .env("TMPDIR", &self.results)
            .output()
            .context("cannot run slurm-nsys")
    }

    fn describe_the_run(&self) {
        say(&format!("Recorded with {}.", self.journal.nsys));
        match &self.journal.without_slurm {
            Some(why) => say(&format!(
                "Slurm did not start, so all ran under the runner alone, with no plugin: {why}."
            )),
            None => say("All ran through Slurm and the plugin."),
        }
        for note in &self.journal.notes {
            say(note);
        }
        let doctor = journal::log_of(&self.results, "doctor");
        let findings: Vec<&str> = doctor
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with("ok "))
            .collect();
        say(&format!("\n== doctor\n{}", findings.join("\n")));
    }

    /// A capture that does not convert fails the check that reads it.
    fn convert(&self) -> Result<()> {
        let raw = archive::files_below(&self.results, "*.qdstrm");
        if !raw.is_empty() {
            let output = self.product(&[&["convert".into()], &raw[..]].concat())?;
            let converted = String::from_utf8_lossy(&output.stdout).lines().count();
            say(&format!(
                "\n== convert\n{converted} of {} raw captures became reports.",
                raw.len()
            ));
            say(&String::from_utf8_lossy(&output.stderr));
        }
        Ok(())
    }

    fn selftest(&mut self, name: &str) -> Result<()> {
        println!("\n== {name}");
        let output = self.product(&["selftest", "--json", "--judge", name, "--"])?;
        let Ok(results) = serde_json::from_slice::<Value>(&output.stdout) else {
            self.verdict(
                "failed",
                name,
                &format!("It left no results: {}", self.end_of(name)),
            );
            return Ok(());
        };
        let text = |value: &Value| value.as_str().unwrap_or("none").to_owned();
        let [slurm, driver, gpu] =
            ["slurm", "driver", "gpu"].map(|name| text(&results["versions"][name]));
        say(&format!("Slurm {slurm}, driver {driver}, GPU {gpu}"));
        let is_for_metrics = name == SELFTESTS[1] && self.journal.user_has_cuda;
        let checks = results["checks"].as_array().into_iter().flatten();
        for check in checks.filter(|check| !is_for_metrics || check["id"] == "gpu-metrics") {
            self.verdict(
                &text(&check["result"]),
                &text(&check["id"]),
                &text(&check["detail"]),
            );
        }
        if self.journal.ran(name).is_some_and(|ran| ran.is_cut_short) {
            self.verdict(
                "failed",
                name,
                &format!("It was cut short: {}", self.end_of(name)),
            );
        }
        Ok(())
    }

    /// How a command ended, and its last lines.
    fn end_of(&self, name: &str) -> String {
        let end = self.journal.ran(name).map_or("not run", |ran| {
            ran.failure.as_deref().unwrap_or("exit status: 0")
        });
        format!("{end}. {}", journal::last_lines(&self.results, name))
    }

    fn training(&mut self) {
        println!("\n== PyTorch");
        if let Some(why) = self.journal.without_torch.clone() {
            return self.verdict(
                "skipped",
                "training",
                &format!("PyTorch did not work on that machine: {why}"),
            );
        }
        let name = journal::training("ours", 1);
        let Some(run) = Training::printed_by(&self.results, &name) else {
            return self.verdict(
                "failed",
                "training",
                &format!("The loop did not finish: {}", self.end_of(&name)),
            );
        };
        say(&format!(
            "PyTorch {}, on the device '{}'",
            run.torch, run.device
        ));
        match self.counts("ours") {
            Ok(ours) => {
                for (result, id, detail) in compare(&run, ours, self.counts("typed")) {
                    self.verdict(result, id, &detail);
                }
            }
            Err(why) => self.verdict("failed", "training", &why),
        }
        self.overhead();
    }

    fn counts(&self, way: &str) -> Result<Counts, String> {
        let name = journal::training(way, 1);
        let output = self
            .product(&["summary", "--json", &name])
            .map_err(|error| error.to_string())?;
        let summary: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if !output.status.success() {
            let (reason, errors) = (
                &summary["ranks"][0]["reason"],
                String::from_utf8_lossy(&output.stderr),
            );
            return Err(format!(
                "{name} has no report to read: {}",
                reason.as_str().unwrap_or(errors.trim())
            ));
        }
        let count = |id: &str, matches: fn(&str) -> bool| {
            let tables = summary["tables"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|table| table["id"] == id);
            let rows = tables.flat_map(|table| table["rows"].as_array().into_iter().flatten());
            rows.filter(|row| row["name"].as_str().is_some_and(matches))
                .filter_map(|row| row["count"].as_u64())
                .sum()
        };
        Ok(Counts {
            iterations: count("nvtx", |name| name == "iteration"),
            kernels: count("cuda_kernels", |_| true),
            cublas_ranges: count("nvtx", |name| name.starts_with("cuBLAS:")),
        })
    }

    /// The rounds are too few for an interval, so each one's ratio is shown.
    fn overhead(&self) {
        for round in 1..=ROUNDS {
            let names = WAYS.map(|way| journal::training(way, round));
            let loops = names
                .each_ref()
                .map(|name| Some(Training::printed_by(&self.results, name)?.seconds));
            let steps = names.each_ref().map(|name| {
                Some(
                    self.journal
                        .ran(name)
                        .filter(|ran| ran.failure.is_none())?
                        .seconds,
                )
            });
            if self.journal.ran(&names[0]).is_some() {
                let sampling = if self.journal.samples_in(round) {
                    "with"
                } else {
                    "without"
                };
                println!(
                    "Round {round}, {sampling} CPU samples. The loop: {}. The whole step: {}.",
                    ratios(loops),
                    ratios(steps)
                );
            }
        }
    }
}

/// The times are in the order of [`WAYS`], and `None` for a run that did not finish.
fn ratios([ours, plain, typed]: [Option<f64>; 3]) -> String {
    let Some(ours) = ours else {
        return "it did not finish under --nsys".into();
    };
    let ratio = |base: Option<f64>, name| match base {
        Some(base) => format!("{:.3} of {name}", ours / base),
        None => format!("{name} did not finish"),
    };
    format!("{}, {}", ratio(plain, "plain"), ratio(typed, "typed nsys"))
}

/// The result, id and detail of each check of the training loop.
fn compare(
    run: &Training,
    ours: Counts,
    typed: Result<Counts, String>,
) -> Vec<(&'static str, &'static str, String)> {
    let result = |is_right| if is_right { "passed" } else { "failed" };
    let seen = format!(
        "The report has {} of {} iterations.",
        ours.iterations, run.iterations
    );
    let mut checks = vec![(
        result(ours.iterations == run.iterations),
        "training-iterations",
        seen,
    )];
    for (id, own, theirs) in [
        (
            "training-kernels",
            ours.kernels,
            typed.as_ref().map(|typed| typed.kernels),
        ),
        (
            "training-cublas",
            ours.cublas_ranges,
            typed.as_ref().map(|typed| typed.cublas_ranges),
        ),
    ] {
        checks.push(match theirs {
            _ if run.device != "cuda" => ("skipped", id, "PyTorch found no GPU.".into()),
            Ok(theirs) => (
                result(own > 0 && own == theirs),
                id,
                format!("The report has {own}, and that of typed nsys {theirs}."),
            ),
            Err(why) if own > 0 => (
                "skipped",
                id,
                format!("The report has {own}, with nothing to compare: {why}"),
            ),
            Err(_) => ("failed", id, "The report has none.".into()),
        });
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_did_not_finish_gives_no_ratio() {
        assert_eq!(
            ratios([Some(3.0), Some(2.0), None]),
            "1.500 of plain, typed nsys did not finish"
        );
        assert_eq!(
            ratios([None, Some(2.0), Some(1.0)]),
            "it did not finish under --nsys"
        );
    }

    #[test]
    fn the_training_loop_passes_only_with_every_iteration_and_all_that_typed_nsys_recorded() {
        let right = Counts {
            iterations: 200,
            kernels: 9000,
            cublas_ranges: 2000,
        };
        let none = Counts {
            kernels: 0,
            cublas_ranges: 0,
            ..right
        };
        for (device, ours, typed, expected) in [
            ("cuda", right, Ok(right), ["passed", "passed", "passed"]),
            (
                "cuda",
                Counts {
                    iterations: 199,
                    ..right
                },
                Ok(right),
                ["failed", "passed", "passed"],
            ),
            (
                "cuda",
                Counts {
                    kernels: 8999,
                    ..right
                },
                Ok(right),
                ["passed", "failed", "passed"],
            ),
            (
                "cuda",
                Counts {
                    cublas_ranges: 0,
                    ..right
                },
                Err(String::new()),
                ["passed", "skipped", "failed"],
            ),
            ("cuda", none, Ok(none), ["passed", "failed", "failed"]),
            ("cpu", none, Ok(none), ["passed", "skipped", "skipped"]),
        ] {
            let run = Training {
                torch: String::new(),
                device: device.into(),
                cublas: None,
                iterations: 200,
                seconds: 1.0,
            };
            let results: Vec<_> = compare(&run, ours, typed)
                .into_iter()
                .map(|(result, ..)| result)
                .collect();
            assert_eq!(results, expected, "{ours:?}");
        }
    }
}
