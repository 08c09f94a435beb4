//! The `slurm-nsys` command, which users and operators run by hand.

fn main() -> std::process::ExitCode {
    slurm_nsys_cli::commands::main()
}
