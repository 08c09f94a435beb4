//! Identifies the task that has called the helper.

use crate::cli::Claims;
use crate::error::Result;
use crate::step::Step;
use crate::{audit, child};
use nix::unistd::User;
use slurm_nsys_policy::decision::Subject;
use slurm_nsys_protocol::lease::Who;
use std::time::Duration;

/// The user's name becomes part of each lease's file name, whose length is limited.
const MAX_USER_NAME: usize = 32;
/// The name is only for the log, so the uid stands in for one that takes longer than this.
const NAME_TIMEOUT: Duration = Duration::from_millis(500);

/// The calling task. The kernel and the step record vouch for everything but `claims`.
pub struct Task<'a> {
    pub caller: &'a Subject,
    pub claims: &'a Claims,
    pub step: Step,
    pub who: Who,
}

impl<'a> Task<'a> {
    /// Finds the caller's step. Only the first call for each task succeeds, so no caller can keep
    /// root busy or keep a lock taken.
    pub fn identify(caller: &'a Subject, claims: &'a Claims) -> Result<Self> {
        let uid = caller.uid;
        let step =
            Step::of_caller(uid).inspect_err(|error| audit::refuse_unknown_caller(uid, error))?;
        let mut who = Who {
            job: step.record.job,
            step: step.record.step.to_string(),
            task: claims.task,
            uid,
            user: uid.to_string(),
        };
        step.claim(claims.task)
            .inspect_err(|error| audit::log("refusal", &who, "all", error))?;
        let name = || {
            User::from_uid(uid.into())
                .ok()
                .flatten()
                .map(|user| user.name)
                .ok_or_else(String::new)
        };
        let look_up = || child::function("the look-up", &[], NAME_TIMEOUT, name);
        if let Ok(name) = step.once("once-name", NAME_TIMEOUT, look_up) {
            who.user = name.chars().take(MAX_USER_NAME).collect();
        }
        Ok(Task {
            caller,
            claims,
            step,
            who,
        })
    }

    /// Writes a record about this task to the audit log.
    pub fn log(&self, event: &str, resource: &str, detail: &str) {
        audit::log(event, &self.who, resource, detail);
    }
}
