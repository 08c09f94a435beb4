//! `slurm-nsys doctor`: what would work on this node, what would not, and the fix. See docs/doctor.md.
//!
//! `examine` starts all probes at once, and `diagnose` turns their answers into findings.

mod caller;
mod engines;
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

use crate::sys;
use anyhow::Result;
use caller::Caller;
use finding::{Check, Finding, State};
use grants::Standing;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use probe::{Answer, Clock};
use report::Report;
use slurm_nsys_policy::file::{DcgmPause, Policy, Rule};
use slurm_nsys_policy::request::{ParanoidLevel, Sample};
use slurm_nsys_policy::{gpu, text};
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
        let policy_file = read.as_ref().map(Option::is_some).map_err(ToString::to_string);
        let policy = read.ok().flatten().unwrap_or_default();
        let prefix = std::env::current_exe().ok().and_then(|own| Some(own.ancestors().nth(2)?.into()));
        let on_offer = grants::on_offer(&policy, &caller.subject.host);
        Ok(Context { caller, clock, policy, policy_file, on_offer, prefix: prefix.unwrap_or("/usr".into()) })
    }

    fn needs_helper(&self) -> bool {
        self.on_offer != Rule::default()
    }
}

struct Facts {
    runs_jobs: bool,
    conf: Answer<slurm_conf::Conf>,
    release: Answer<slurm::Release>,
    plugin: Answer<plugin::Plugin>,
    installation: Answer<installation::Installation>,
    timer: Answer<Option<String>>,
    policy_warnings: Answer<Vec<String>>,
    standing: Answer<Standing>,
    nsys: Answer<nsys::Nsys>,
    survey: Answer<gpus::Survey>,
    engines: Answer<engines::Engines>,
    forbids_metrics: bool,
    level: Option<ParanoidLevel>,
    /// These need nothing of the others, so their probes judge them too.
    leases: Answer<Finding>,
    scratch: Answer<Finding>,
    julia: Answer<Option<Finding>>,
    sudo: Answer<Option<Finding>>,
}

fn flat<T>(answer: Answer<Answer<T>>) -> Answer<T> {
    answer?
}

fn examine(context: &'static Context) -> Facts {
    let Context { caller, clock, policy, .. } = context;
    let survey = clock.probe("NVML", || gpus::gather(context));
    let gpus = survey.clone();
    let oldest_gpu = move || Ok(flat(gpus.get_early())?.gpus().and_then(gpus::Gpus::oldest));
    let nsys = clock.probe("nsys's file system", || nsys::gather(context, oldest_gpu));
    let conf = clock.probe("the file system of slurm.conf", || slurm::conf(context));
    let release = clock.probe("squeue", || slurm::release(context));
    let input = conf.clone();
    let plugin = clock.probe("the plugin's file system", move || Ok(plugin::gather(&flat(input.get())?)));
    let input = plugin.clone();
    let installation = clock.probe("the helper's file system", move || {
        let libexec = flat(input.get_early()).ok().and_then(|plugin| plugin.libexec);
        installation::gather(context, libexec.unwrap_or_else(|| context.prefix.join("libexec/slurm-nsys")))
    });
    let input = release.clone();
    let standing = clock.probe("the look-up of the policy's users and groups", move || {
        Standing::new(policy, caller, caller.job.map(|id| slurm::job(context, id, flat(input.get())?)))
    });
    let warnings = clock.probe("the look-up of the policy's names", || crate::cli::policy::warnings(policy));
    let timer = clock
        .probe("systemctl", || if context.needs_helper() { installation::ask_for_timer(context) } else { Ok(None) });
    let engines = clock.probe("/proc", || match gpu::has_driver() {
        true => engines::gather(policy.dcgmi().exists()),
        false => engines::Engines::default(),
    });
    let leases = clock.probe("/run", leases::check);
    let scratch = clock.probe("the scratch folder", || scratch::check(context));
    let julia = clock.probe("the Julia project's file system", julia::check);
    let sudo = clock.probe("/proc", || sudo::check(caller));

    let conf = flat(conf.get());
    // A dynamic node is in no file, but it has a slurmd. So may a login node, which has no GPU.
    let is_slurmd = |pid| files::name_if_roots(&files::of_process(pid, "status")) == Some("slurmd");
    let has_slurmd = || crate::task::scratch::pids_in("/proc").into_iter().any(is_slurmd);
    let is_listed = conf.as_ref().is_ok_and(|conf| conf.lists_node(&caller.subject.host));
    Facts {
        runs_jobs: caller.is_in_step || is_listed || (gpu::has_driver() && has_slurmd()),
        conf,
        release: flat(release.get()),
        plugin: flat(plugin.get()),
        installation: installation.get(),
        timer: flat(timer.get()),
        policy_warnings: warnings.get(),
        standing: standing.get(),
        nsys: flat(nsys.get()),
        survey: flat(survey.get()),
        engines: engines.get(),
        forbids_metrics: gpu::driver_forbids_metrics(),
        level: ParanoidLevel::read(),
        leases: leases.get(),
        scratch: scratch.get(),
        julia: julia.get(),
        sudo: sudo.get(),
    }
}

/// The findings from an answer, or one that says why there are none.
fn given<T, F: IntoIterator<Item = Finding>>(
    check: Check,
    answer: &Answer<T>,
    judge: impl FnOnce(&T) -> F,
) -> Vec<Finding> {
    answer.as_ref().map_or_else(|why| vec![check.unanswered(why)], |facts| judge(facts).into_iter().collect())
}

fn of_the_site(context: &Context, facts: &Facts) -> Vec<Finding> {
    let needs_helper = context.needs_helper();
    let mut all = Vec::new();
    match &facts.conf {
        Ok(conf) => {
            all.extend(given(Check::PluginListed, &facts.plugin, |plugin| {
                plugin::findings(plugin, &facts.release, &context.prefix)
            }));
            all.extend(slurm::findings(conf, needs_helper, context.policy.defaults.scratch.is_some()));
        }
        Err(why) => all.push(slurm::without_conf(why)),
    }
    if facts.runs_jobs {
        all.extend(given(Check::Programs, &facts.installation, |found| installation::findings(found, needs_helper)));
        all.extend(needs_helper.then(|| installation::timer(&facts.timer)));
        // A policy that grants nothing now may have done so a minute ago.
        let leases = given(Check::Leases, &facts.leases, |finding| [finding.clone()]);
        all.extend(leases.into_iter().filter(|finding| needs_helper || finding.needs_attention()));
    }
    all.extend(given(Check::PolicyFile, &facts.policy_warnings, |warnings| {
        grants::file_findings(&context.policy_file, warnings)
    }));
    if !context.policy.rules.is_empty() {
        all.extend(given(Check::PolicyGrant, &facts.standing, |standing| [standing.finding()]));
    }
    all
}

fn of_a_job(context: &Context, facts: &Facts, standing: &Standing) -> Vec<Finding> {
    let (node, nsys) = (context.caller.node.as_str(), facts.nsys.as_ref().ok());
    let gpus = facts.survey.as_ref().ok().and_then(gpus::Survey::gpus);
    let mut all = given(Check::NsysFound, &facts.nsys, |nsys| nsys::findings(nsys, context, gpus, facts.runs_jobs));
    if facts.runs_jobs {
        all.extend(given(Check::Scratch, &facts.scratch, |finding| [finding.clone()]));
    }
    let able = nsys.and_then(nsys::Nsys::widest_sample).unwrap_or(Sample::System);
    all.push(perf::Perf { node, level: facts.level, able, standing }.finding(facts.runs_jobs));
    all.push(gpus::driver(&facts.survey, node));
    if let Some(gpus) = gpus {
        all.extend(gpus::visible(gpus, node));
        all.extend(gpus::persistence(gpus, standing, context.on_offer.persistenced, node));
    }
    // Where NVML is too slow, what needs no NVML is still worth telling.
    if gpus.is_some() || facts.survey.is_err() {
        let metrics = metrics::Metrics {
            node,
            forbids_metrics: facts.forbids_metrics,
            engines: &facts.engines,
            listing: nsys.and_then(|nsys| nsys.install()?.metrics.as_ref()),
            standing,
            stop_units: &context.policy.dcgm.stop_units,
            is_promised: context.on_offer.dcgm_pause != DcgmPause::Never,
        };
        all.extend(gpus.map_or_else(|| metrics.for_unknown_gpus(), |gpus| metrics.findings(gpus)));
    }
    all.extend(given(Check::Julia, &facts.julia, Clone::clone));
    all.extend(given(Check::Sudo, &facts.sudo, Clone::clone));
    all
}

fn diagnose(context: &Context, facts: &Facts) -> Report {
    let (caller, mut findings) = (&context.caller, of_the_site(context, facts));
    let mut standing = facts.standing.clone().unwrap_or_else(|_| Standing::new(&Policy::default(), caller, None));
    let stops_helper = |finding: &Finding| [Check::Helper, Check::SlurmTracking].contains(&finding.id);
    standing.is_void = findings.iter().any(|finding| finding.state == State::Problem && stops_helper(finding));
    findings.extend(of_a_job(context, facts, &standing));
    finding::sort(&mut findings);
    Report {
        format_version: 1,
        node: text::clean(&caller.node, 255),
        compute_node: facts.runs_jobs,
        uid: caller.subject.uid,
        job: caller.job,
        state: findings.first().map_or(State::Ok, |worst| worst.state),
        findings,
    }
}

/// A reader that has gone, as `head` does, is no error.
fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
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
    // With SIGCHLD ignored, no program's status could be had.
    sys::set_ignored_signals(sys::ignored_signals() & !(1 << (libc::SIGCHLD - 1)));
    // These wait until the probes have ended their programs and removed their folder.
    let mask =
        SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let facts = examine(context);
    mask.thread_set_mask()?;

    let report = diagnose(context, &facts);
    print(&if options.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        report.text(sys::terminal_width())
    })?;
    Ok(ExitCode::from(u8::from(report.state == State::Problem)))
}

/// The states and ids of the findings that need attention.
#[cfg(test)]
fn outline(findings: &[Finding]) -> String {
    let lines = findings.iter().filter(|finding| finding.needs_attention());
    lines.map(|finding| format!("{} {}", finding.state.name(), finding.id.id())).collect::<Vec<_>>().join(", ")
}
