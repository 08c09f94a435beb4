//! Parses and checks the user's options. Each option with a syntax of its own has a module here.
//!
//! srun, sbatch and salloc parse each value to refuse a mistake before the job is queued. The task
//! parses them again on the node. An error is a sentence that says what to write instead.

mod capture;
mod capture_flags;
mod extra_args;
mod metrics;
mod output;
mod ranks;

pub use capture::{Capture, MAX_RANGES};
pub use extra_args::{ExtraArgs, Flag, flag_of};
pub use metrics::GpuMetrics;
pub use output::{JobNames, OutputPattern};
pub use ranks::Ranks;

use slurm_nsys_protocol::api::Trace;
use slurm_nsys_protocol::capture::{Convert, MaxSize};
use slurm_nsys_protocol::options::{MAX_VALUE, Opt, RawOptions};
use slurm_nsys_protocol::sample::Sample;

/// The value of `--nsys-use`, which says which nsys to run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NsysChoice {
    /// Run the first of the site's installations that supports the task's GPUs.
    #[default]
    FirstThatFits,
    /// Run the installation that has this name in the policy.
    Name(String),
    Path(String),
}

/// Everything that the user asked for, with defaults for the options that were not given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The APIs to trace. If this is `None`, the policy's default applies.
    pub trace: Option<Trace>,
    pub ranks: Ranks,
    pub output: OutputPattern,
    pub capture: Capture,
    /// If this or the next is `None`, the policy's default applies.
    pub convert: Option<Convert>,
    pub max_size: Option<MaxSize>,
    pub sample: Sample,
    pub gpu_metrics: Option<GpuMetrics>,
    pub python: bool,
    pub install: NsysChoice,
    pub extra: ExtraArgs,
    pub batch: bool,
    pub strict: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("--{}: {reason}", opt.name())]
pub struct BadOption {
    pub opt: Opt,
    pub reason: String,
}

impl Request {
    /// Returns `None` if no option was given, or if `--nsys=off` cancels them.
    pub fn parse(options: &RawOptions) -> Result<Option<Request>, BadOption> {
        if options.is_empty() || options.is_off() {
            return Ok(None);
        }
        let mut request = Request::default();
        for (opt, value) in options.iter() {
            request
                .set(opt, value)
                .map_err(|reason| BadOption { opt, reason })?;
        }
        request
            .reconcile(options.has(Opt::Capture))
            .map_err(|reason| BadOption {
                opt: Opt::Args,
                reason,
            })?;
        Ok(Some(request))
    }

    /// Checks one option's value, whatever the other options are.
    pub fn check(opt: Opt, value: &[u8]) -> Result<(), BadOption> {
        let mut alone = RawOptions::new();
        alone.set(opt, value);
        let value = alone.get(opt).filter(|_| !alone.is_off());
        value
            .map_or(Ok(()), |value| Request::default().set(opt, value))
            .map_err(|reason| BadOption { opt, reason })
    }

    /// Takes the flags in `--nsys-args` that stand for one of our options, and refuses those that
    /// contradict one.
    fn reconcile(&mut self, has_capture: bool) -> Result<(), String> {
        let given = has_capture.then_some(&self.capture);
        self.capture = capture_flags::take(&mut self.extra, given)?;
        if self.convert == Some(Convert::Later) && self.extra.needs_report() {
            return Err(
                "--stats and --export need a report in the step. Use --nsys-convert=step, \
                or run slurm-nsys summary afterwards."
                    .into(),
            );
        }
        Ok(())
    }

    fn set(&mut self, opt: Opt, value: &[u8]) -> Result<(), String> {
        if value.len() > MAX_VALUE {
            return Err(format!(
                "the value is too long. Keep it to {MAX_VALUE} bytes."
            ));
        }
        let text = str::from_utf8(value)
            .map_err(|_| "the value is not UTF-8 text. Retype it in a UTF-8 locale.")?;
        match opt {
            Opt::Nsys if text.trim().is_empty() => self.trace = None,
            Opt::Nsys => self.trace = Some(text.parse()?),
            Opt::Ranks => self.ranks = text.parse()?,
            Opt::Output => self.output = text.parse()?,
            Opt::Capture => self.capture = text.parse()?,
            Opt::Convert => self.convert = Some(text.to_owned().try_into()?),
            Opt::MaxSize => self.max_size = Some(text.parse()?),
            Opt::Sample => self.sample = text.parse()?,
            Opt::GpuMetrics => self.gpu_metrics = Some(text.parse()?),
            Opt::Use if text.trim().is_empty() => {
                return Err(
                    "the value is empty. Give an install's name, or the path of nsys.".into(),
                );
            }
            Opt::Use if text.contains('/') => self.install = NsysChoice::Path(text.into()),
            Opt::Use => self.install = NsysChoice::Name(text.trim().into()),
            Opt::Args => self.extra = text.parse()?,
            Opt::Python => self.python = true,
            Opt::Batch => self.batch = true,
            Opt::Strict => self.strict = true,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(given: &[(Opt, &[u8])]) -> Result<Option<Request>, BadOption> {
        let mut options = RawOptions::new();
        for (opt, value) in given {
            options.set(*opt, value);
        }
        Request::parse(&options)
    }

    #[test]
    fn any_option_implies_profiling() {
        assert_eq!(parse(&[]), Ok(None));
        assert!(parse(&[(Opt::Strict, b"")]).unwrap().unwrap().strict);
    }

    #[test]
    fn off_cancels_even_a_bad_inherited_value() {
        assert_eq!(
            parse(&[(Opt::Ranks, b"x"), (Opt::Nsys, b" OFF ")]),
            Ok(None)
        );
    }

    #[test]
    fn a_slash_tells_a_path_from_a_name() {
        let install = |value| parse(&[(Opt::Use, value)]).unwrap().unwrap().install;
        assert_eq!(install(b"./nsys"), NsysChoice::Path("./nsys".into()));
        assert_eq!(install(b"2026.1"), NsysChoice::Name("2026.1".into()));
    }

    #[test]
    fn errors_name_the_option_and_the_limit() {
        let error = |value| parse(&[(Opt::Output, value)]).unwrap_err().to_string();
        assert!(error(&[b'a'; 5000]).starts_with("--nsys-output: the value is too long"));
        assert!(error(b"\xff").contains("not UTF-8"));
    }
}
