fn main() -> std::process::ExitCode {
    stagectl::main()
}
