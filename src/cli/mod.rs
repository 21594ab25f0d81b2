//! The `plimsoll` program: its arguments, and which command they run.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Places workloads so that the fleet survives the loss of any node, rack or zone.
#[derive(Parser)]
#[command(name = "plimsoll", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    // Fails only if a provider is installed already, which serves as well.
    let _ = rustls::crypto::ring::default_provider().install_default();
    match Cli::parse().command {}
}
