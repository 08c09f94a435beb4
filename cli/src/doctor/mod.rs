//! `slurm-nsys doctor`: what would work on this node, what would not, and the fix. See
//! docs/doctor.md.

mod caller;
mod diagnose;
mod engines;
mod examine;
mod files;
mod finding;
mod gpus;
mod grants;
mod installation;
mod julia;
mod leases;
mod metrics;
mod nsys;
mod perf;
mod plugin;
mod plugstack;
mod probe;
mod report;
mod scratch;
mod slurm;
mod slurm_conf;
mod sudo;

use anyhow::Result;
use caller::Caller;
use finding::State;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use probe::Clock;
use slurm_nsys_node::sys;
use slurm_nsys_policy::file::{Policy, Rule};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[arg(long = gpus::LIST_FLAG, hide = true)]
    list_gpus: bool,
}

/// What every probe may use.
struct Context {
    caller: Caller,
    clock: Clock,
    /// The default one, if the file is of no use.
    policy: Policy,
    /// Whether there is a file, or what is wrong with it.
    policy_file: Result<bool, String>,
    /// The most that any rule grants here.
    on_offer: Rule,
    /// That of this command.
    prefix: PathBuf,
}

impl Context {
    fn new() -> Result<Context> {
        let (clock, caller, read) = (Clock::start(), Caller::find()?, grants::read_policy());
        let policy_file = read
            .as_ref()
            .map(Option::is_some)
            .map_err(ToString::to_string);
        let policy = read.ok().flatten().unwrap_or_default();
        let prefix = std::env::current_exe()
            .ok()
            .and_then(|own| Some(own.ancestors().nth(2)?.into()));
        let on_offer = grants::on_offer(&policy, &caller.subject.host);
        Ok(Context {
            caller,
            clock,
            policy,
            policy_file,
            on_offer,
            prefix: prefix.unwrap_or("/usr".into()),
        })
    }

    fn needs_helper(&self) -> bool {
        self.on_offer != Rule::default()
    }
}

/// A reader that has gone, as `head` does, is no error.
fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    if options.list_gpus {
        print(&format!("\n{}\n", serde_json::to_string(&gpus::list())?))?;
        return Ok(ExitCode::SUCCESS);
    }
    // A probe that hangs keeps using it until the process ends.
    let context: &'static Context = Box::leak(Box::new(Context::new()?));
    sys::heed_children();
    // These wait until the probes have ended their programs and removed their folder.
    let mask = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])
        .thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let facts = examine::examine(context);
    mask.thread_set_mask()?;

    let report = diagnose::diagnose(context, &facts);
    print(&if options.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        report.text(
            console::Term::stdout()
                .size_checked()
                .map(|(_, columns)| usize::from(columns)),
        )
    })?;
    Ok(ExitCode::from(u8::from(report.state == State::Problem)))
}

/// The states and ids of the findings that need attention.
#[cfg(test)]
fn outline(findings: &[finding::Finding]) -> String {
    let lines = findings.iter().filter(|finding| finding.needs_attention());
    lines
        .map(|finding| format!("{} {}", finding.state.name(), finding.id.id()))
        .collect::<Vec<_>>()
        .join(", ")
}
