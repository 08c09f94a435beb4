//! Whether `--nsys-gpu-metrics` would work: the driver's permission, DCGM, and nsys's own word.

use super::engines::{Engine, Engines};
use super::finding::{Check, Finding, State, Who};
use super::gpus::{Gpus, count};
use super::grants::Standing;
use super::probe::Answer;
use crate::diagnosis::Diagnosis;
use crate::nsys::metrics;
use crate::prepare::gpus::Gpu;
use crate::prepare::{self, survey};
use slurm_nsys_policy::decision::Resources;
use slurm_nsys_policy::file::Unit;
use slurm_nsys_policy::gpu::HOPPER;

const PAUSE: Resources = Resources { dcgm: true, persistence: false, perf: None, job_perf: None };
const COMPARE: &str = "See whether nvidia-smi lists these GPUs, and whether this nsys supports their driver.";

pub struct Metrics<'a> {
    pub node: &'a str,
    pub forbids_metrics: bool,
    pub engines: &'a Answer<Engines>,
    /// See `nsys::Install::metrics`.
    pub listing: Option<&'a Option<Answer<String>>>,
    pub standing: &'a Standing,
    pub stop_units: &'a [Unit],
    /// Some rule grants `dcgm_pause` here, so the site means metrics to work.
    pub is_promised: bool,
}

impl Metrics<'_> {
    pub fn findings(&self, gpus: &Gpus) -> Vec<Finding> {
        let own = &gpus.own;
        let able: Vec<&Gpu> = own.iter().filter(|gpu| survey::too_old_for_metrics(gpu).is_none()).collect();
        if able.is_empty() {
            let too_old = own.iter().find_map(survey::too_old_for_metrics);
            return too_old.map(|why| self.lost(Check::GpuMetrics, State::Note, Who::User, why)).into_iter().collect();
        }
        let mut findings = vec![self.counters()];
        let listing = self.listing.and_then(|listing| listing.as_ref()?.as_deref().ok());
        let is_offered = listing.map(|listing| able.iter().all(|gpu| metrics::number_of(listing, &gpu.pci).is_some()));
        // From Hopper on, DCGM and a profiler share the counters.
        let may_clash = is_offered != Some(true) && able.iter().any(|gpu| gpu.capability < HOPPER);
        let is_refused = is_offered == Some(false) && !self.forbids_metrics;
        findings.extend(may_clash.then(|| self.dcgm(is_refused)).into_iter().flatten());

        let has_engines = self.engines.as_ref().is_ok_and(|engines| !engines.all.is_empty());
        let is_explained = self.forbids_metrics || (may_clash && has_engines);
        let warning = |who, why| Some(self.lost(Check::GpuMetrics, State::Warning, who, why));
        findings.extend(match (&gpus.not_its_own, self.listing) {
            (Some(why), _) => warning(Who::User, why.clone()),
            (_, Some(None)) => warning(Who::User, metrics::none_in_this_nsys()),
            _ if is_offered == Some(true) => {
                Some(Check::GpuMetrics.ok(format!("nsys offers them for {}", count(able.len()))))
            }
            _ if is_explained => None,
            (_, Some(Some(Ok(listing)))) => {
                let why = metrics::explain(&metrics::last_words(listing, able.len()), &[]);
                match why.fix.as_str() {
                    metrics::NO_KNOWN_FIX => warning(Who::Operator, Diagnosis { fix: COMPARE.into(), ..why }),
                    _ => warning(if why == metrics::admin_only() { Who::Operator } else { Who::User }, why),
                }
            }
            (_, Some(Some(Err(why)))) => Some(Check::GpuMetrics.unanswered(why)),
            (_, None) => None,
        });
        findings
    }

    pub fn for_unknown_gpus(&self) -> Vec<Finding> {
        let doubted = self.dcgm(false).into_iter().filter(Finding::needs_attention).map(|finding| Finding {
            state: finding.state.max(State::Warning),
            evidence: finding.evidence + " This matters only if the GPUs are older than Hopper.",
            ..finding
        });
        doubted.chain([self.counters()]).collect()
    }

    fn counters(&self) -> Finding {
        match self.forbids_metrics {
            true => self.lost(Check::GpuCounters, State::Warning, Who::Operator, metrics::admin_only()),
            false => Check::GpuCounters.ok("the driver lets users read them"),
        }
    }

    fn lost(&self, check: Check, state: State, who: Who, why: Diagnosis) -> Finding {
        check.diagnosed(state, who, why.costing(&format!("no GPU metrics on {}", self.node)))
    }

    fn dcgm(&self, is_refused: bool) -> Vec<Finding> {
        let engines = match self.engines {
            Ok(engines) => engines,
            Err(why) => return vec![Check::DcgmEngine.unanswered(why)],
        };
        let host = engines.all.iter().find(|engine| engine.is_host_engine);
        let embedded = engines.all.iter().filter(|engine| !engine.is_host_engine);
        let mut findings: Vec<Finding> =
            embedded.map(|engine| self.exporter(engine, host.is_some(), is_refused)).collect();
        findings.push(match host {
            Some(engine) => self.host_engine(engine, engines.has_dcgmi),
            None if engines.are_hidden => Check::DcgmEngine.is(State::Note, "only root can see whether DCGM runs here"),
            None => Check::DcgmEngine.ok("DCGM's host engine does not run"),
        });
        findings
    }

    /// Where the cgroup names no service, as for a container that a unit starts, the unit's name must do.
    fn is_stopped_by_policy(&self, engine: &Engine) -> bool {
        let mut names = self.stop_units.iter().map(|unit| unit.name().trim_end_matches(".service"));
        match &engine.unit {
            Some(unit) => names.any(|name| name == unit.trim_end_matches(".service")),
            None => names.any(|name| name.contains("exporter")),
        }
    }

    fn exporter(&self, engine: &Engine, host_engine_runs: bool, is_refused: bool) -> Finding {
        if self.is_stopped_by_policy(engine) {
            return self.by_lease(Check::DcgmExporter, engine, "stopped");
        }
        let service = if host_engine_runs {
            "pausing DCGM does not free them"
        } else {
            "it holds them with the DCGM service stopped"
        };
        let held = metrics::held_by(std::slice::from_ref(&engine.name));
        let unit = engine.unit.as_deref().unwrap_or("its unit");
        let pause = if self.is_promised { "" } else { " and grant dcgm_pause" };
        let why = Diagnosis::new(
            format!("{} It has a DCGM engine of its own, so {service}.", held.cause),
            format!("Add {unit} to the policy's stop_units{pause}, or point it at the host engine (dcgm-exporter -r)."),
        );
        let is_certain = is_refused || engine.profiles;
        self.lost(Check::DcgmExporter, State::problem_if(self.is_promised && is_certain), Who::Operator, why)
    }

    fn host_engine(&self, engine: &Engine, has_dcgmi: bool) -> Finding {
        let is_stopped = engine.unit.is_some() && self.is_stopped_by_policy(engine);
        if is_stopped && !has_dcgmi {
            return self.by_lease(Check::DcgmEngine, engine, "stopped");
        }
        if self.is_promised && !has_dcgmi {
            return Check::DcgmEngine
                .is(State::Problem, format!("{} runs, and cannot be paused, as dcgmi is missing.", engine.name))
                .fix(Who::Operator, "Install dcgmi, or give its path in the policy's [dcgm].");
        }
        self.by_lease(Check::DcgmEngine, engine, "paused")
    }

    fn by_lease(&self, check: Check, engine: &Engine, action: &str) -> Finding {
        let Some(reason) = self.standing.decide(PAUSE).no_dcgm else {
            return check.ok(format!("{} is {action} while a job collects GPU metrics", engine.name));
        };
        let Diagnosis { cause, fix } = prepare::without_dcgm_pause(self.node, &reason);
        let finding =
            check.is(State::Warning, format!("{cause} {}", metrics::held_by(std::slice::from_ref(&engine.name)).cause));
        match self.standing.decide_if_exclusive(PAUSE).no_dcgm {
            None => finding.fix(Who::User, "Pass --exclusive."),
            Some(_) => finding.fix(Who::Operator, fix),
        }
    }
}
