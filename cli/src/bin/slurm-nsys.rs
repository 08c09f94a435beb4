//! The commands for people.

fn main() -> std::process::ExitCode {
    slurm_nsys_cli::commands::main()
}
