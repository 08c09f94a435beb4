//! Checks whether `--nsys-gpu-metrics` would work, from the driver's permissions, from DCGM, and
//! from what nsys itself says.

use super::engines::{Engine, Engines};
use super::finding::{Check, Finding, State, Who};
use super::gpus::{Gpus, count};
use super::grants::UserGrants;
use super::probe::Answer;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_node::gpu::nvml::Gpu;
use slurm_nsys_node::gpu::{counters, notices};
use slurm_nsys_node::nsys::metrics::{self, Refusal};
use slurm_nsys_policy::file::Unit;
use slurm_nsys_protocol::gpu::HOPPER;
use slurm_nsys_protocol::resources::Resources;

const PAUSE: Resources = Resources {
    dcgm: true,
    persistence: false,
    counters: false,
    perf: None,
    job_perf: None,
};
const FIX_FOR_UNKNOWN_REFUSAL: &str =
    "See whether nvidia-smi lists these GPUs, and whether this nsys supports their driver.";

pub struct Metrics<'a> {
    pub node: &'a str,
    /// This is true if the driver has `RmProfilingAdminOnly` set. The site may have granted the
    /// counters in another way.
    pub restricts_counters: bool,
    /// The device node that grants the counters, or why it cannot be leased. This is `None` unless the
    /// driver has such a node and some rule grants `gpu_counters` here.
    pub counters_node: Option<&'a Result<String, String>>,
    pub engines: &'a Answer<Engines>,
    /// The GPUs that nsys lists for metrics. This is `None` if nsys was not asked, and `Some(None)`
    /// if it has no metrics at all.
    pub listing: Option<&'a Option<Answer<String>>>,
    pub grants: &'a UserGrants,
    pub stop_units: &'a [Unit],
    /// This is true if some rule grants `dcgm_pause` here, which shows that the site means metrics
    /// to work.
    pub is_promised: bool,
}

/// Returns what nsys says about the GPUs that it does not offer, or `None` if it offers them all.
fn refusal_in(listing: &str, gpus: &[&Gpu]) -> Option<String> {
    let addresses = gpus.iter().map(|gpu| gpu.pci.as_str());
    let refused: Vec<&str> = addresses
        .filter(|pci| metrics::number_of(listing, pci).is_none())
        .collect();
    (!refused.is_empty()).then(|| metrics::refusal_of(listing, &refused))
}

impl Metrics<'_> {
    pub fn findings(&self, gpus: &Gpus) -> Vec<Finding> {
        let own = &gpus.own;
        let able: Vec<&Gpu> = own
            .iter()
            .filter(|gpu| notices::too_old_for_metrics(gpu).is_none())
            .collect();
        if able.is_empty() {
            let too_old = own.iter().find_map(notices::too_old_for_metrics);
            return too_old
                .map(|why| self.lost(Check::GpuMetrics, State::Note, Who::User, why))
                .into_iter()
                .collect();
        }
        let listing = self
            .listing
            .and_then(|listing| listing.as_ref()?.as_deref().ok());
        let refusal = listing.and_then(|listing| refusal_in(listing, &able));
        let (is_offered, kind) = (
            listing.is_some() && refusal.is_none(),
            refusal.as_deref().map(Refusal::of),
        );
        let why = refusal.map(|words| metrics::explain(&words, &[], self.restricts_counters));
        let by_lease = self.counters_by_lease().filter(|_| !is_offered);
        let mut findings = vec![by_lease.unwrap_or_else(|| match &why {
            Some(why) if kind == Some(Refusal::Privilege) => self.lost(
                Check::GpuCounters,
                State::Warning,
                Who::Operator,
                why.clone(),
            ),
            None if is_offered => Check::GpuCounters.ok("nsys can read them"),
            _ => self.counters_by_the_driver(),
        })];
        // From Hopper on, DCGM and a profiler share the counters.
        let may_clash = !is_offered && able.iter().any(|gpu| gpu.capability < HOPPER);
        let fits_dcgm = kind.is_some_and(Refusal::may_be_due_to_dcgm);
        let points_to_dcgm = kind == Some(Refusal::Busy) || (fits_dcgm && !self.restricts_counters);
        findings.extend(
            may_clash
                .then(|| self.dcgm(points_to_dcgm))
                .into_iter()
                .flatten(),
        );

        let has_engines = self
            .engines
            .as_ref()
            .is_ok_and(|engines| !engines.all.is_empty());
        let is_explained =
            kind == Some(Refusal::Privilege) || (points_to_dcgm && may_clash && has_engines);
        let warning = |who, why| Some(self.lost(Check::GpuMetrics, State::Warning, who, why));
        findings.extend(match (&gpus.not_exclusive, self.listing, why) {
            (Some(why), ..) => warning(Who::User, why.clone()),
            (_, Some(None), _) => warning(Who::User, metrics::none_in_this_nsys()),
            (_, Some(Some(Err(why))), _) => Some(Check::GpuMetrics.unanswered(why)),
            (.., Some(why)) if !is_explained => match kind {
                Some(Refusal::Busy) => warning(Who::User, why),
                // The fix is to open the counters to users, which only an operator can do.
                Some(Refusal::Unspecific) if self.restricts_counters => warning(Who::Operator, why),
                _ => warning(
                    Who::Operator,
                    Notice {
                        fix: FIX_FOR_UNKNOWN_REFUSAL.into(),
                        ..why
                    },
                ),
            },
            _ => is_offered.then(|| {
                Check::GpuMetrics.ok(format!("nsys offers them for {}", count(able.len())))
            }),
        });
        findings
    }

    /// Returns the findings that can be given although NVML did not answer.
    pub fn for_unknown_gpus(&self) -> Vec<Finding> {
        let doubted = self
            .dcgm(false)
            .into_iter()
            .filter(Finding::needs_attention)
            .map(|finding| Finding {
                state: finding.state.max(State::Warning),
                evidence: finding.evidence
                    + " This matters only if the GPUs are older than Hopper.",
                ..finding
            });
        let counters = self
            .counters_by_lease()
            .unwrap_or_else(|| self.counters_by_the_driver());
        doubted.chain([counters]).collect()
    }

    /// Judges whether the caller would be leased the counters, on a node where the policy offers them.
    fn counters_by_lease(&self) -> Option<Finding> {
        let device = self.counters_node.filter(|_| self.restricts_counters)?;
        let wanted = Resources {
            counters: true,
            ..Resources::default()
        };
        let refusal = |state, reason: &str| {
            Check::GpuCounters.is(state, notices::without_counters(self.node, reason).cause)
        };
        Some(match (device, self.grants.decide(wanted).no_counters) {
            (Err(why), _) => refusal(State::Warning, why).fix(
                Who::Operator,
                "Run: systemctl enable --now slurm-nsys-counters.service",
            ),
            (Ok(device), None) => Check::GpuCounters.ok(format!(
                "{device} is opened to a job's user while it collects GPU metrics"
            )),
            (Ok(_), Some(reason)) => match self.grants.decide_if_exclusive(wanted).no_counters {
                None => refusal(State::Warning, &reason).fix(Who::User, "Pass --exclusive."),
                Some(_) => {
                    refusal(State::Warning, &reason).fix(Who::Operator, counters::how_to_open())
                }
            },
        })
    }

    /// Judges by the driver's setting alone, for when nsys has not said whether the caller may read
    /// the counters.
    fn counters_by_the_driver(&self) -> Finding {
        if !self.restricts_counters {
            return Check::GpuCounters.ok("the driver lets users read them");
        }
        let evidence = format!(
            "GPU metrics may fail on {}: RmProfilingAdminOnly is set, so only users with a \
             grant can read the counters.",
            self.node
        );
        Check::GpuCounters
            .is(State::Warning, evidence)
            .fix(Who::Operator, counters::how_to_open())
    }

    fn lost(&self, check: Check, state: State, who: Who, why: Notice) -> Finding {
        check.with_notice(
            state,
            who,
            why.with_consequence(&format!("no GPU metrics on {}", self.node)),
        )
    }

    fn dcgm(&self, is_refused: bool) -> Vec<Finding> {
        let engines = match self.engines {
            Ok(engines) => engines,
            Err(why) => return vec![Check::DcgmEngine.unanswered(why)],
        };
        let host = engines.all.iter().find(|engine| engine.is_host_engine);
        let embedded = engines.all.iter().filter(|engine| !engine.is_host_engine);
        let mut findings: Vec<Finding> = embedded
            .map(|engine| self.exporter(engine, host.is_some(), is_refused))
            .collect();
        findings.push(match host {
            Some(engine) => self.host_engine(engine, engines.has_dcgmi),
            None if engines.are_hidden => {
                Check::DcgmEngine.is(State::Note, "only root can see whether DCGM runs here")
            }
            None => Check::DcgmEngine.ok("DCGM's host engine does not run"),
        });
        findings
    }

    /// Tells whether the policy's `stop_units` stop this engine. If its cgroup names no service, as
    /// in a container that a unit starts, any unit that is named like an exporter counts.
    fn is_stopped_by_policy(&self, engine: &Engine) -> bool {
        let mut names = self
            .stop_units
            .iter()
            .map(|unit| unit.name().trim_end_matches(".service"));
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
            "it can hold them with the DCGM service stopped"
        };
        let held = metrics::held_by(std::slice::from_ref(&engine.name));
        let unit = engine.unit.as_deref().unwrap_or("its unit");
        let pause = if self.is_promised {
            ""
        } else {
            " and grant dcgm_pause"
        };
        let why = Notice::new(
            Code::NoGpuMetrics,
            format!(
                "{} It has a DCGM engine of its own, so {service}.",
                held.cause
            ),
            format!(
                "Add {unit} to the policy's stop_units{pause}, or point it at the host engine \
                 (dcgm-exporter -r)."
            ),
        );
        let is_certain = is_refused || engine.profiles;
        self.lost(
            Check::DcgmExporter,
            State::problem_if(self.is_promised && is_certain),
            Who::Operator,
            why,
        )
    }

    fn host_engine(&self, engine: &Engine, has_dcgmi: bool) -> Finding {
        let is_stopped = engine.unit.is_some() && self.is_stopped_by_policy(engine);
        if is_stopped && !has_dcgmi {
            return self.by_lease(Check::DcgmEngine, engine, "stopped");
        }
        if self.is_promised && !has_dcgmi {
            return Check::DcgmEngine
                .is(
                    State::Problem,
                    format!(
                        "{} runs, and cannot be paused, as dcgmi is missing.",
                        engine.name
                    ),
                )
                .fix(
                    Who::Operator,
                    "Install dcgmi, or give its path in the policy's [dcgm].",
                );
        }
        self.by_lease(Check::DcgmEngine, engine, "paused")
    }

    /// Judges an engine that a lease can stop or pause, by whether the caller would get that lease.
    fn by_lease(&self, check: Check, engine: &Engine, action: &str) -> Finding {
        let Some(reason) = self.grants.decide(PAUSE).no_dcgm else {
            return check.ok(format!(
                "{} is {action} while a job collects GPU metrics",
                engine.name
            ));
        };
        let Notice { cause, fix, .. } = notices::without_dcgm_pause(self.node, &reason);
        let finding = check.is(
            State::Warning,
            format!(
                "{cause} {}",
                metrics::held_by(std::slice::from_ref(&engine.name)).cause
            ),
        );
        match self.grants.decide_if_exclusive(PAUSE).no_dcgm {
            None => finding.fix(Who::User, "Pass --exclusive."),
            Some(_) => finding.fix(Who::Operator, fix),
        }
    }
}
