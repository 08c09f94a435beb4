//! The `sweeper` program, which saves what killed runners have left.

fn main() -> anyhow::Result<()> {
    slurm_nsys_runner::sweeper::main()
}
