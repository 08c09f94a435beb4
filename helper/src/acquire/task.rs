//! Identifies the task that has called the helper.

use crate::audit;
use crate::cli::Claims;
use crate::error::Result;
use crate::step::Step;
use nix::unistd::User;
use slurm_nsys_policy::decision::Subject;
use slurm_nsys_protocol::lease::Who;

/// The user's name becomes part of each lease's file name, whose length is limited.
const MAX_USER_NAME: usize = 32;

/// The calling task. The kernel and the step record vouch for everything but `claims`.
pub struct Task<'a> {
    pub caller: &'a Subject,
    pub claims: &'a Claims,
    pub step: Step,
    pub who: Who,
}

impl<'a> Task<'a> {
    /// Finds the caller's step. Only the first call for each task succeeds, so no caller can keep
    /// root busy or keep the node's lock taken.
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
        if let Ok(Some(user)) = User::from_uid(uid.into()) {
            who.user = user.name.chars().take(MAX_USER_NAME).collect();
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
