//! Saves what killed runners left. See docs/architecture.md.

fn main() -> anyhow::Result<()> {
    slurm_nsys_runner::task::sweeper::main()
}
