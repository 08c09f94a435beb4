//! Reads the state of a node, which the selftest compares before and after its steps.

use nvml_wrapper::Nvml;
use serde::{Deserialize, Serialize};
use slurm_nsys_node::leases::Leases;
use slurm_nsys_node::nsys::install::site_policy;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::gpu;
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// The value of each setting that the helper can change and that anyone can read.
    pub settings: BTreeMap<String, String>,
    /// The changes that the helper has yet to undo. This is `None` for all users but root, who
    /// alone can read the leases.
    pub overdue: Option<Vec<String>>,
    /// The scratch directories of the steps that still exist.
    pub leftovers: Vec<PathBuf>,
    pub driver: Option<String>,
    /// The name of the first GPU.
    pub gpu: Option<String>,
}

pub fn look(scratch: &[PathBuf]) -> Node {
    let overdue = |leases: Leases| {
        leases
            .changes
            .into_iter()
            .filter(|change| change.is_undo_due)
            .map(|change| change.what)
            .collect()
    };
    let mut node = Node {
        overdue: Leases::read().ok().map(overdue),
        leftovers: scratch
            .iter()
            .filter(|directory| directory.exists())
            .cloned()
            .collect(),
        ..Node::default()
    };
    node.settings.extend(
        ParanoidLevel::read().map(|level| ("perf_event_paranoid".into(), level.to_string())),
    );
    if gpu::has_driver() {
        let policy = site_policy();
        add_gpus(&policy, &mut node);
        let units = policy
            .dcgm
            .stop_units
            .iter()
            .map(|unit| unit.name())
            .chain([policy.persistenced_unit()]);
        node.settings
            .extend(units.filter_map(|unit| Some((unit.into(), state_of(unit)?))));
    }
    node
}

fn add_gpus(policy: &Policy, node: &mut Node) -> Option<()> {
    let nvml = Nvml::builder()
        .lib_path(policy.nvml_library()?.as_os_str())
        .init()
        .ok()?;
    node.driver = nvml.sys_driver_version().ok();
    for device in
        (0..nvml.device_count().ok()?).filter_map(|index| nvml.device_by_index(index).ok())
    {
        node.gpu = node.gpu.take().or(device.name().ok());
        if let (Ok(uuid), Ok(is_on)) = (device.uuid(), device.is_in_persistent_mode()) {
            node.settings.insert(
                format!("persistence mode of {uuid}"),
                if is_on { "on" } else { "off" }.into(),
            );
        }
    }
    Some(())
}

fn state_of(unit: &str) -> Option<String> {
    let mut systemctl = Command::new("/usr/bin/systemctl");
    let output = systemctl
        .args([
            "--no-ask-password",
            "show",
            "--property=ActiveState",
            "--",
            unit,
        ])
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines()
        .find_map(|line| line.strip_prefix("ActiveState="))
        .map(String::from)
}
