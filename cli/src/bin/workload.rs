//! The program that `slurm-nsys selftest` profiles.

fn main() -> anyhow::Result<()> {
    crate::workload::main()
}
