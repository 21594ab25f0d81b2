//! The `plimsoll` program: its arguments, and which command they run.

mod audit;
mod commands;
mod demo;
mod serve;
mod token;

use std::{error::Error, io::Write, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

/// Places workloads so that the fleet survives the loss of any node, rack or zone.
#[derive(Parser)]
#[command(name = "plimsoll", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Client(Box<commands::Command>),
    /// Run the HTTP service
    Serve(serve::ServeArgs),
    /// Make a bearer token, and its entry for the configuration
    Token(token::TokenArgs),
    /// Audit a store without a server
    Verify(audit::VerifyArgs),
    /// Stand in for Ganeti's hail and hspace
    Ganeti(crate::ganeti::Arguments),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    if let Some(code) = crate::ganeti::run_if_named() {
        return code;
    }
    // Fails only if a provider is installed already, which serves as well.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no more than a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match Cli::parse().command {
        Command::Client(command) => command.run(Cli::command),
        Command::Serve(args) => exit_code(serve::run(args).map(|()| true)),
        Command::Token(args) => exit_code(token::run(args).map(|()| true)),
        Command::Verify(args) => exit_code(audit::run(args)),
        Command::Ganeti(args) => args.run(),
    }
}

/// 0 for a good verdict, 1 for a bad one, and 2 for an error.
fn exit_code(verdict: Result<bool, Box<dyn Error>>) -> ExitCode {
    verdict.map(|is_good| ExitCode::from(u8::from(!is_good))).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {error}");
        ExitCode::from(2)
    })
}
