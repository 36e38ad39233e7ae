//! The `wavestub` command.

fn main() -> std::process::ExitCode {
    wavestub::main()
}
