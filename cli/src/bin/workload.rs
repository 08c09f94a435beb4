//! The program that `slurm-nsys selftest` profiles.

fn main() -> anyhow::Result<()> {
    slurm_nsys_cli::workload::main()
}
