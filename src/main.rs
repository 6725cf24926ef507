fn main() -> std::process::ExitCode {
    proofbox::main()
}
