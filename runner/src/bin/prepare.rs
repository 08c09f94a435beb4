//! The `prepare` program, which the plugin starts for each profiled task that may need GPUs or
//! leases.

fn main() -> anyhow::Result<()> {
    slurm_nsys_runner::prepare::main()
}
