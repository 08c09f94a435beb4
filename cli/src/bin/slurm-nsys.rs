//! The commands for people.

fn main() -> std::process::ExitCode {
    crate::commands::main()
}
