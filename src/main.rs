//! The `deltafan` command.

/// Changes are allocated on one thread and freed on another, which the system's allocator handles poorly. librdkafka
/// keeps that one, which takes less memory for each of its many threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    deltafan::App::new().main()
}
