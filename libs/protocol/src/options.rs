//! The options of srun, sbatch and salloc, and their values before any parsing.

use crate::fields::{Reader, Writer};
use std::collections::BTreeMap;

/// The longest value of an option, in bytes.
pub const MAX_VALUE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opt {
    Nsys,
    Ranks,
    Output,
    Capture,
    Sample,
    GpuMetrics,
    Use,
    Args,
    Batch,
    Strict,
}

/// Whether an option takes a value, numbered as `getopt_long` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing = 0,
    Value = 1,
    OptionalValue = 2,
}

/// An option as `--help` shows it.
pub struct Spec {
    pub opt: Opt,
    pub name: &'static str,
    pub takes: Takes,
    pub value: &'static str,
    pub help: &'static str,
}

/// Every option, in the order of [`Opt`].
pub const SPECS: &[Spec] = &[
    Spec {
        opt: Opt::Nsys,
        name: "nsys",
        takes: Takes::OptionalValue,
        value: "[API,...]",
        help: "Profile with Nsight Systems, tracing these APIs; 'off' cancels inherited --nsys \
             options",
    },
    Spec {
        opt: Opt::Ranks,
        name: "nsys-ranks",
        takes: Takes::Value,
        value: "RANKS",
        help: "Tasks to profile: all (default), first-per-node, or a list such as 0,4-7",
    },
    Spec {
        opt: Opt::Output,
        name: "nsys-output",
        takes: Takes::Value,
        value: "DIR",
        help: "Folder for the reports, with %j %s %x %u %A %a %% (default nsys-%j.%s)",
    },
    Spec {
        opt: Opt::Capture,
        name: "nsys-capture",
        takes: Takes::Value,
        value: "WHEN",
        help: "When to collect: all (default), cuda-api, nvtx:NAME, time:FROM-[TO] or manual; the \
             program always runs on",
    },
    Spec {
        opt: Opt::Sample,
        name: "nsys-sample",
        takes: Takes::Value,
        value: "SCOPE",
        help: "CPU sampling: none, user (default), kernel or system",
    },
    Spec {
        opt: Opt::GpuMetrics,
        name: "nsys-gpu-metrics",
        takes: Takes::OptionalValue,
        value: "[HZ]",
        help: "Collect the GPUs' hardware metrics, at this frequency",
    },
    Spec {
        opt: Opt::Use,
        name: "nsys-use",
        takes: Takes::Value,
        value: "NAME|PATH",
        help: "An nsys install that the site names, or the path of your own",
    },
    Spec {
        opt: Opt::Args,
        name: "nsys-args",
        takes: Takes::Value,
        value: "FLAGS",
        help: "More flags for 'nsys profile', split as a shell would",
    },
    Spec {
        opt: Opt::Batch,
        name: "nsys-batch",
        takes: Takes::Nothing,
        value: "",
        help: "With sbatch: profile the batch script itself, not the steps in it",
    },
    Spec {
        opt: Opt::Strict,
        name: "nsys-strict",
        takes: Takes::Nothing,
        value: "",
        help: "Fail the task if any part of the request cannot be met",
    },
];

impl Opt {
    pub fn name(self) -> &'static str {
        SPECS[self as usize].name
    }

    /// The variable by which Slurm hands this option to slurmstepd.
    pub fn variable(self) -> String {
        format!("_SLURM_SPANK_OPTION_nsys_{}", self.name().replace('-', "_"))
    }

    /// The variable by which Slurm hands this option to the commands inside a job.
    pub fn inherited_variable(self) -> String {
        format!("SLURM_SPANK_{}", self.variable())
    }
}

/// The last value of each option that was given. Root code stores these, whatever they hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawOptions(BTreeMap<Opt, Vec<u8>>);

impl RawOptions {
    pub const fn new() -> Self {
        RawOptions(BTreeMap::new())
    }

    pub fn set(&mut self, opt: Opt, value: &[u8]) {
        // A bare --nsys reaches a nested srun as the text "(null)".
        let value = if value == b"(null)" { b"" } else { value };
        // One byte over the limit is enough to refuse the value later.
        let kept = &value[..value.len().min(MAX_VALUE + 1)];
        self.0.insert(opt, kept.to_vec());
    }

    pub fn get(&self, opt: Opt) -> Option<&[u8]> {
        self.0.get(&opt).map(Vec::as_slice)
    }

    pub fn has(&self, opt: Opt) -> bool {
        self.0.contains_key(&opt)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `--nsys=off` cancels the other options.
    pub fn is_off(&self) -> bool {
        self.get(Opt::Nsys)
            .is_some_and(|value| value.trim_ascii().eq_ignore_ascii_case(b"off"))
    }

    pub fn write(&self, out: &mut Writer) {
        self.iter()
            .for_each(|(opt, value)| out.bytes(opt.name(), value));
    }

    pub fn read(fields: &Reader) -> RawOptions {
        let mut options = RawOptions::new();
        for spec in SPECS {
            fields
                .bytes(spec.name)
                .into_iter()
                .for_each(|value| options.set(spec.opt, value));
        }
        options
    }

    pub fn iter(&self) -> impl Iterator<Item = (Opt, &[u8])> {
        self.0.iter().map(|(opt, value)| (*opt, value.as_slice()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_are_in_the_order_of_the_enum() {
        for (index, spec) in SPECS.iter().enumerate() {
            assert_eq!(spec.opt as usize, index, "{}", spec.name);
        }
    }

    #[test]
    fn a_bare_option_is_the_same_in_each_of_slurms_spellings() {
        let mut options = RawOptions::new();
        options.set(Opt::Nsys, b"(null)");
        assert_eq!(options.get(Opt::Nsys), Some(&b""[..]));
    }

    #[test]
    fn a_huge_value_is_not_kept_whole() {
        let mut options = RawOptions::new();
        options.set(Opt::Args, &[b'x'; 100_000]);
        assert_eq!(options.get(Opt::Args).unwrap().len(), MAX_VALUE + 1);
    }
}
