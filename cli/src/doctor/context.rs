//! What the doctor knows before it starts its probes.

use super::caller::Caller;
use super::probe::Clock;
use super::{grants, policy_file};
use crate::install_paths;
use anyhow::Result;
use slurm_nsys_policy::file::{Policy, Rule};
use std::path::PathBuf;

/// The facts that all probes share.
pub struct Context {
    pub caller: Caller,
    pub clock: Clock,
    /// The site's policy, or the default policy if the file is missing or unusable.
    pub policy: Policy,
    /// Says whether there is a policy file, or else what is wrong with it.
    pub policy_file: Result<bool, String>,
    /// The most that any rule of the policy grants on this node.
    pub on_offer: Rule,
    /// The prefix under which this command is installed.
    pub prefix: PathBuf,
}

impl Context {
    pub fn new() -> Result<Context> {
        let (clock, caller, read) = (Clock::start(), Caller::find()?, policy_file::read());
        let policy_file = read
            .as_ref()
            .map(Option::is_some)
            .map_err(ToString::to_string);
        let policy = read.ok().flatten().unwrap_or_default();
        let on_offer = grants::on_offer(&policy, &caller.subject.host);
        Ok(Context {
            caller,
            clock,
            policy,
            policy_file,
            on_offer,
            prefix: install_paths::prefix().unwrap_or("/usr".into()),
        })
    }

    pub fn needs_helper(&self) -> bool {
        self.on_offer != Rule::default()
    }
}
