//! Reads `CUDA_VISIBLE_DEVICES` as CUDA does.

use super::nvml::Gpu;
use slurm_nsys_job::notice::{Code, Notice};

fn named<'a>(all: &'a [Gpu], name: &str) -> Option<&'a Gpu> {
    if let Ok(index) = name.parse::<usize>() {
        return all.get(index);
    }
    // Before driver 470 an instance is MIG-GPU-UUID/GI/CI.
    let name = name
        .strip_prefix("MIG-")
        .filter(|rest| rest.starts_with("GPU-"))
        .map_or(Some(name), |rest| rest.split('/').next())?;
    let has_prefix = |uuid: &String| {
        name.len() > 4
            && uuid
                .get(..name.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    let mut owners = all.iter().flat_map(|gpu| {
        [&gpu.uuid]
            .into_iter()
            .chain(&gpu.instances)
            .filter(|uuid| has_prefix(uuid))
            .map(move |_| gpu)
    });
    owners.next().filter(|_| owners.next().is_none())
}

/// Returns the physical GPUs that the variable names, each once. Like CUDA, it stops at the first
/// invalid name.
pub fn select(all: &[Gpu], variable: Option<&str>) -> Vec<Gpu> {
    let Some(variable) = variable else {
        return all.to_vec();
    };
    let mut selected = Vec::new();
    for gpu in variable
        .split(',')
        .map_while(|name| named(all, name.trim()))
    {
        if !selected.contains(gpu) {
            selected.push(gpu.clone());
        }
    }
    selected
}

/// Warns if the variable may name one device for CUDA and another for nsys. CUDA counts a MIG
/// instance where NVML and nsys count its GPU, and not in the same order.
pub fn ambiguity(all: &[Gpu], variable: &str, node: &str) -> Option<Notice> {
    let is_mixed = [true, false]
        .iter()
        .all(|whole| all.iter().any(|gpu| gpu.instances.is_empty() == *whole));
    let names: Vec<&str> = variable.split(',').map(str::trim).collect();
    let uuid = |name: &&str| match name.parse::<usize>() {
        Ok(index) => all
            .get(index)
            .map(|gpu| gpu.instances.first().unwrap_or(&gpu.uuid).clone()),
        Err(_) => Some(name.to_string()),
    };
    let uuids: Vec<String> = names.iter().map_while(uuid).collect();
    (is_mixed && uuids.iter().zip(&names).any(|(uuid, name)| uuid != name)).then(|| {
        let cause = format!(
            "GPUs with and without MIG are mixed on {node}, so CUDA_VISIBLE_DEVICES={} may name \
             another device for CUDA than for nsys.",
            slurm_nsys_protocol::text::clean(variable, 60)
        );
        Notice::new(
            Code::GpuNumberingAmbiguous,
            cause,
            format!("Set it to {}.", uuids.join(",")),
        )
    })
}

/// Slurm, NVML and [`select`] count GPUs in the order of the PCI bus. CUDA by default puts the
/// fastest first, which gives the same order only if all are of one model. `order` is
/// `CUDA_DEVICE_ORDER`.
pub fn unknown_order(
    all: &[Gpu],
    variable: &str,
    order: Option<&str>,
    node: &str,
) -> Option<Notice> {
    let is_mixed = all.iter().any(|gpu| gpu.model != all[0].model);
    let has_index = variable.split(',').any(|name| {
        name.trim()
            .parse()
            .is_ok_and(|index: usize| index < all.len())
    });
    let names_all = select(all, Some(variable)).len() == all.len();
    (is_mixed && has_index && !names_all && order != Some("PCI_BUS_ID")).then(|| {
        let cause = format!(
            "GPUs of different models are mixed on {node}, and CUDA counts the fastest first. \
             So CUDA_VISIBLE_DEVICES may name other GPUs for CUDA than for Slurm and for GPU \
             metrics."
        );
        Notice::new(
            Code::GpuNumberingAmbiguous,
            cause,
            "Set CUDA_DEVICE_ORDER=PCI_BUS_ID.",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_protocol::gpu::ComputeCapability;

    #[test]
    fn indices_uuids_prefixes_and_instances_name_physical_gpus() {
        let gpu = |pci: &str, uuid: &str, instances: &[&str]| Gpu {
            uuid: uuid.into(),
            model: String::new(),
            pci: pci.into(),
            capability: ComputeCapability(8, 0),
            persistent: true,
            instances: instances.iter().map(|uuid| uuid.to_string()).collect(),
            processes: Vec::new(),
        };
        let all = [
            gpu("a", "GPU-aa11", &[]),
            gpu("b", "GPU-aa22", &[]),
            gpu("c", "GPU-cc33", &["MIG-dd44", "MIG-ee55"]),
        ];
        let cases = [
            (None, "abc"),
            (Some("2, 0"), "ca"),
            (Some("GPU-aa22,GPU-AA1"), "ba"),
            (Some("MIG-ee55,MIG-d,0"), "ca"),
            (Some("MIG-GPU-cc33/1/0"), "c"),
            (Some("1,GPU-aa,0"), "b"),
            (Some("0,3,1"), "a"),
            (Some(""), ""),
            (Some("-1"), ""),
            (Some("GPU-"), ""),
            (Some("NoDevFiles"), ""),
        ];
        for (variable, expected) in cases {
            assert_eq!(
                select(&all, variable)
                    .iter()
                    .map(|gpu| &*gpu.pci)
                    .collect::<String>(),
                expected,
                "{variable:?}"
            );
        }
    }
}
