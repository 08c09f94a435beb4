//! Checks which values of `--nsys-sample` would work.

use super::finding::{Check, Finding, State, Who};
use super::grants::UserGrants;
use slurm_nsys_job::notice::Notice;
use slurm_nsys_node::nsys::plan::{self, Node};
use slurm_nsys_policy::decision::Decision;
use slurm_nsys_protocol::sample::{ParanoidLevel, Sample};

const SCOPES: [Sample; 4] = [Sample::None, Sample::User, Sample::Kernel, Sample::System];

pub struct Perf<'a> {
    pub node: &'a str,
    pub level: Option<ParanoidLevel>,
    /// The widest scope that nsys supports.
    pub able: Sample,
    pub grants: &'a UserGrants,
}

impl Perf<'_> {
    /// Returns the notice that a job would get if it could not sample as it wants.
    fn shortfall(&self, wanted: Sample, is_exclusive: bool) -> Option<Notice> {
        let request = UserGrants::request_for(wanted.needs(), self.level);
        let Decision { grant, no_perf, .. } = if is_exclusive {
            self.grants.decide_if_exclusive(request)
        } else {
            self.grants.decide(request)
        };
        let granted = grant.resources();
        let node = Node {
            name: self.node.into(),
            has_gpu_driver: false,
            paranoid: self
                .level
                .map(|own| granted.perf.map_or(own, |lowered| lowered.min(own))),
            no_perf,
            job_perf: granted.job_perf.map(Ok),
            is_root: false,
        };
        plan::sampling(wanted, self.able, &node).1
    }

    pub fn finding(&self, runs_jobs: bool) -> Finding {
        let names = |works: &dyn Fn(Sample) -> bool| {
            SCOPES
                .into_iter()
                .filter(|scope| works(*scope))
                .map(Sample::name)
                .collect::<Vec<_>>()
                .join(", ")
        };
        let now = names(&|scope| self.shortfall(scope, false).is_none());
        let more = names(&|scope| {
            self.shortfall(scope, false).is_some() && self.shortfall(scope, true).is_none()
        });
        let also = if more.is_empty() {
            more
        } else {
            format!("; with --exclusive also {more}")
        };
        let values = format!("--nsys-sample can be {now}{also}");
        let level = self
            .level
            .map_or("perf_event_paranoid cannot be read".into(), |level| {
                format!("perf_event_paranoid is {level}")
            });
        match self.shortfall(Sample::default(), false) {
            None => Check::Perf.ok(format!("{level}; {values}")),
            Some(_) if !runs_jobs => {
                Check::Perf.is(State::Note, format!("{level} here, where {values}"))
            }
            Some(Notice { cause, fix, .. }) => {
                let finding = Check::Perf.is(State::Warning, format!("{cause} {values}."));
                match self.shortfall(Sample::default(), true) {
                    None => finding.fix(Who::User, "Pass --exclusive, or --nsys-sample=none."),
                    Some(_) => finding.fix(
                        if self.level.is_some() {
                            Who::Operator
                        } else {
                            Who::User
                        },
                        fix,
                    ),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::caller::Caller;
    use super::*;
    use slurm_nsys_policy::file::Policy;

    #[test]
    fn the_level_the_rule_and_nsys_decide_which_scopes_work() {
        let cases = [
            (2, "", Sample::System, State::Ok, "none, user"),
            (3, "", Sample::System, State::Warning, "none."),
            (-1, "", Sample::Kernel, State::Ok, "none, user, kernel"),
            (
                4,
                "perf_job_level = 1",
                Sample::System,
                State::Ok,
                "none, user, kernel",
            ),
            (
                3,
                "perf_node_level = 1",
                Sample::System,
                State::Warning,
                "none; with --exclusive also user, kernel.",
            ),
            (
                1,
                "perf_job_level = 2\nperf_node_level = 0",
                Sample::System,
                State::Ok,
                "kernel; with --exclusive also system",
            ),
            (
                3,
                "allow = false\nperf_job_level = 1",
                Sample::System,
                State::Warning,
                "none.",
            ),
        ];
        for (level, rule, able, state, values) in cases {
            let policy = Policy::parse(&format!("version = 1\n[[rule]]\n{rule}")).unwrap();
            let grants = &UserGrants::new(&policy, &Caller::user(), None);
            let finding = Perf {
                node: "n1",
                level: Some(ParanoidLevel(level)),
                able,
                grants,
            }
            .finding(true);
            assert!(
                finding.state == state && finding.evidence.ends_with(values),
                "{rule}: {finding:?}"
            );
        }
    }
}
