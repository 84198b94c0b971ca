fn main() -> std::process::ExitCode {
    bridge_host::cli::main()
}
