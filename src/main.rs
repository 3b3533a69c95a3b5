//! The `deltafan` command.

/// Records are allocated on one thread and freed on another, which the system's allocator handles poorly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    deltafan::App::new().main()
}
