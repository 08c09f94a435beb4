//! Finds what is wrong with a valid policy, for `slurm-nsys policy check` and for the doctor.

use slurm_nsys_policy::decision::JobFacts;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::trust::{self, Flaw};

/// Returns what would go wrong with the policy on this host. None of it is an error, since the file
/// may be meant for another host.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let (mut warnings, names) = (Vec::new(), Err::<JobFacts, _>(String::new()));
    let mut matches_all = None;
    for (rule, number) in policy.rules.iter().zip(1..) {
        let unknown = [rule.uids(&names), rule.gids(&names)]
            .into_iter()
            .flatten()
            .filter_map(Result::err);
        warnings.extend(unknown.map(|why| {
            format!("rule {number}: {why} on this host, which blocks this rule and all later ones")
        }));
        warnings.extend(matches_all.map(|earlier| {
            format!("rule {number} is never tried, since rule {earlier} matches every job")
        }));
        if [&rule.users, &rule.groups, &rule.accounts, &rule.partitions]
            .iter()
            .all(|names| names.is_none())
            && rule.nodes.is_none()
        {
            matches_all.get_or_insert(number);
        }
    }
    let programs = [
        Some(policy.dcgmi().into()),
        Some(policy.squeue().into()),
        policy.nvml_library(),
        policy.slurm.conf.as_ref().map(|conf| conf.path().into()),
    ];
    for flaw in programs
        .iter()
        .flatten()
        .filter_map(|path| trust::check_program(path).err())
    {
        warnings.extend(
            (flaw.flaw != Flaw::Missing)
                .then(|| format!("{flaw}, so the helper will not use what lies there")),
        );
    }
    warnings
}

/// Warns if slurmstepd would refuse to start the sweeper, as it does for any program that others
/// than root can have written.
pub fn about_sweeper() -> Option<String> {
    let flaw =
        trust::check_program(&crate::install_paths::libexec().ok()?.join("sweeper")).err()?;
    (flaw.flaw != Flaw::Missing)
        .then(|| format!("{flaw}, so no sweeper will save the captures of killed tasks"))
}
