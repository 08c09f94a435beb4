//! The program that `slurm-nsys selftest` profiles.

fn main() -> anyhow::Result<()> {
    slurm_nsys_runner::workload::main()
}
