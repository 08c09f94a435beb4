//! Finds the launch at which Nsight Compute should profile a worker's top kernel.
//!
//! ncu picks kernels by their function's name, which all instances of a template share. So the
//! launches of that name are counted, up to one of the wanted instance.

use super::model::TopKernel;
use super::names::{LabelId, Names};
use crate::kernel_names::function_of;
use foldhash::HashMap;

struct Kernel {
    /// An index into the counts of the functions.
    function: usize,
    launches: u64,
    total_ns: i64,
    launches_before: u64,
}

#[derive(Default)]
pub struct Kernels {
    kernels: HashMap<LabelId, Kernel>,
    functions: HashMap<String, usize>,
    launches_of_functions: Vec<u64>,
}

impl Kernels {
    /// Counts a launch. `ns` is its time within the scope, or `None` if it lies outside.
    pub fn add(&mut self, label: LabelId, ns: Option<i64>, names: &Names) {
        let kernel = self.kernels.entry(label).or_insert_with(|| {
            let (name, count) = (function_of(&names.label(label).text), self.functions.len());
            let function = *self.functions.entry(name.into()).or_insert(count);
            self.launches_of_functions.resize(self.functions.len(), 0);
            Kernel {
                function,
                launches: 0,
                total_ns: 0,
                launches_before: 0,
            }
        });
        if let Some(ns) = ns {
            kernel.total_ns = kernel.total_ns.saturating_add(ns);
            kernel.launches += 1;
            // This ends on a launch in the second half of the run, when the caches are warm.
            if kernel.launches.is_power_of_two() {
                kernel.launches_before = self.launches_of_functions[kernel.function];
            }
        }
        self.launches_of_functions[kernel.function] += 1;
    }

    pub fn top(&self, names: &Names) -> Option<TopKernel> {
        let launched = self
            .kernels
            .iter()
            .filter(|(_, kernel)| kernel.launches > 0);
        let (label, kernel) = launched.max_by_key(|(label, kernel)| (kernel.total_ns, **label))?;
        Some(TopKernel {
            name: names.label(*label).text.clone(),
            total_ns: kernel.total_ns,
            launches_before: kernel.launches_before,
        })
    }
}
