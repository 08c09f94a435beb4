//! Starts all probes at once, and collects their answers.

use super::context::Context;
use super::finding::Finding;
use super::grants::UserGrants;
use super::probe::Answer;
use super::{
    engines, gpus, installation, julia, leases, nsys, plugin, processes, scratch, slurm, sudo,
};
use crate::{install_paths, policy_check};
use slurm_nsys_node::slurm_conf;
use slurm_nsys_protocol::sample::ParanoidLevel;
use slurm_nsys_protocol::{counters, gpu};

/// The answers of all probes.
pub struct Facts {
    pub runs_jobs: bool,
    pub conf: Answer<slurm_conf::Conf>,
    pub release: Answer<slurm::Release>,
    pub plugin: Answer<plugin::Plugin>,
    pub installation: Answer<installation::Installation>,
    pub timer: Answer<Option<String>>,
    pub policy_warnings: Answer<Vec<String>>,
    pub grants: Answer<UserGrants>,
    pub nsys: Answer<nsys::Nsys>,
    pub survey: Answer<gpus::Survey>,
    pub engines: Answer<engines::Engines>,
    pub restricts_counters: bool,
    /// The device node that grants the counters, or why it cannot be leased, if the driver has one.
    pub counters_node: Option<Result<String, String>>,
    pub level: Option<ParanoidLevel>,
    /// The remaining checks depend on no other fact, so their probes return findings.
    pub leases: Answer<Finding>,
    pub scratch: Answer<Finding>,
    pub julia: Answer<Option<Finding>>,
    pub sudo: Answer<Option<Finding>>,
}

fn flatten<T>(answer: Answer<Answer<T>>) -> Answer<T> {
    answer?
}

pub fn examine(context: &'static Context) -> Facts {
    let Context {
        caller,
        clock,
        policy,
        ..
    } = context;
    let survey = clock.probe("NVML", || gpus::gather(context));
    let gpus = survey.clone();
    let oldest_gpu = move || {
        Ok(flatten(gpus.get_early())?
            .gpus()
            .and_then(gpus::Gpus::oldest))
    };
    let nsys = clock.probe("nsys's file system", || nsys::gather(context, oldest_gpu));
    let conf = clock.probe("the file system of slurm.conf", || slurm::conf(context));
    let release = clock.probe("squeue", || slurm::release(context));
    let input = conf.clone();
    let plugin = clock.probe("the plugin's file system", move || {
        Ok(plugin::gather(&flatten(input.get())?))
    });
    let input = plugin.clone();
    let installation = clock.probe("the helper's file system", move || {
        let libexec = flatten(input.get_early())
            .ok()
            .and_then(|plugin| plugin.libexec);
        installation::gather(
            context,
            libexec.unwrap_or_else(|| context.prefix.join(install_paths::LIBEXEC)),
        )
    });
    let input = release.clone();
    let grants = clock.probe("the look-up of the policy's users and groups", move || {
        UserGrants::new(
            policy,
            caller,
            caller
                .job
                .map(|id| slurm::job(context, id, flatten(input.get())?)),
        )
    });
    let warnings = clock.probe("the look-up of the policy's names", || {
        policy_check::warnings(policy)
    });
    let timer = clock.probe("systemctl", || {
        if context.needs_helper() {
            installation::ask_for_timer(context)
        } else {
            Ok(None)
        }
    });
    let engines = clock.probe("/proc", || match gpu::has_driver() {
        true => engines::gather(policy.dcgmi().exists()),
        false => engines::Engines::default(),
    });
    let leases = clock.probe("/run", leases::check);
    let scratch = clock.probe("the scratch folder", || scratch::check(context));
    // Root's working directory and variables may be a user's, whose project says nothing about the
    // node's health.
    let julia = clock.probe("the Julia project's file system", || {
        if caller.is_root { None } else { julia::check() }
    });
    let sudo = clock.probe("/proc", || sudo::check(caller));

    let conf = flatten(conf.get());
    // A dynamic node is in no configuration file, but it runs slurmd. A login node may run slurmd
    // too, but it has no GPU.
    let is_slurmd = |pid| {
        processes::name_if_root_started(pid, &processes::process_file(pid, "status"))
            == Some("slurmd")
    };
    let has_slurmd = || {
        slurm_nsys_node::procfs::pids_in("/proc")
            .into_iter()
            .any(is_slurmd)
    };
    let is_listed = conf
        .as_ref()
        .is_ok_and(|conf| conf.sends_jobs_to(&caller.subject.host));
    Facts {
        runs_jobs: caller.is_in_step || is_listed || (gpu::has_driver() && has_slurmd()),
        conf,
        release: flatten(release.get()),
        plugin: flatten(plugin.get()),
        installation: installation.get(),
        timer: flatten(timer.get()),
        policy_warnings: warnings.get(),
        grants: grants.get(),
        nsys: flatten(nsys.get()),
        survey: flatten(survey.get()),
        engines: engines.get(),
        restricts_counters: gpu::driver_restricts_counters(),
        counters_node: counters::can_be_granted().then(counters::device),
        level: ParanoidLevel::read(),
        leases: leases.get(),
        scratch: scratch.get(),
        julia: julia.get(),
        sudo: sudo.get(),
    }
}
