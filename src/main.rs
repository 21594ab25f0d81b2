#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // By default, what a large report has freed is given back only a second later, and not at all by an idle server.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    plimsoll::run()
}
