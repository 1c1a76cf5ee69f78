//! An NVMe over Fabrics target and discovery controller.

fn main() -> std::process::ExitCode {
    reference_server::main()
}
