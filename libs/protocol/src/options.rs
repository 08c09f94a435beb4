//! Names the options of srun, sbatch and salloc, and holds their values before any parsing.

use crate::fields::{Reader, Writer};
use std::collections::BTreeMap;

/// The longest value of an option, in bytes.
pub const MAX_VALUE: usize = 4096;

/// Defines [`Opt`] and its list from one table, so that the two cannot differ.
macro_rules! options {
    ($($opt:ident = $name:literal,)*) => {
        /// One of our options. The plugin has their help texts, and `slurm-nsys-job` parses their
        /// values.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Opt {
            $($opt,)*
        }

        impl Opt {
            pub const ALL: [Opt; [$($name),*].len()] = [$(Opt::$opt),*];

            /// Returns the option's name without the dashes. It is also its key in stored formats.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// Returns the name of the variable in which Slurm passes this option to slurmstepd.
            pub fn variable(self) -> String {
                format!("_SLURM_SPANK_OPTION_nsys_{}", self.name().replace('-', "_"))
            }

            /// Returns the name of the variable in which Slurm passes it to commands inside a job.
            pub fn inherited_variable(self) -> String {
                format!("SLURM_SPANK_{}", self.variable())
            }
        }
    };
}

options! {
    Nsys = "nsys",
    Ranks = "nsys-ranks",
    Output = "nsys-output",
    Capture = "nsys-capture",
    Convert = "nsys-convert",
    MaxSize = "nsys-max-size",
    Sample = "nsys-sample",
    GpuMetrics = "nsys-gpu-metrics",
    Python = "nsys-python",
    Use = "nsys-use",
    Args = "nsys-args",
    Batch = "nsys-batch",
    Strict = "nsys-strict",
}

/// The last value of each option that was given. The values are unchecked bytes from the user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawOptions(BTreeMap<Opt, Vec<u8>>);

impl RawOptions {
    pub const fn new() -> Self {
        RawOptions(BTreeMap::new())
    }

    pub fn set(&mut self, opt: Opt, value: &[u8]) {
        // A bare --nsys reaches a nested srun as the text "(null)".
        let value = if value == b"(null)" { b"" } else { value };
        // Keeping one byte more than the limit lets the parser see that the value was too long.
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
        for (opt, value) in self.iter() {
            out.bytes(opt.name(), value);
        }
    }

    pub fn read(fields: &Reader) -> RawOptions {
        let mut options = RawOptions::new();
        for opt in Opt::ALL {
            if let Some(value) = fields.bytes(opt.name()) {
                options.set(opt, value);
            }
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
