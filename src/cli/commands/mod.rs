//! The commands that read files or talk to a server, one to a file.

mod args;
mod check;
mod claim;
mod completions;
mod convert;
mod cordon;
mod evacuate;
mod find;
mod forecast;
mod gate;
mod hosts;
mod kube_extender;
mod kube_report;
mod local;
mod moves;
mod nodes;
mod owners;
mod place;
mod policy;
mod queues;
mod release;
mod remedies;
mod replay;
mod report;
mod status;
mod terminal;
mod usage;
mod verdict;
mod what_if;

use std::process::ExitCode;

use clap::Subcommand;

use crate::{
    client, formats, pool,
    wire::{Invalid, Problem},
};

#[derive(Subcommand)]
pub enum Command {
    Check(check::Check),
    Owners(owners::Owners),
    Forecast(forecast::Forecast),
    #[command(alias = "whatif")]
    WhatIf(what_if::WhatIf),
    Repair(remedies::Repair),
    Rebalance(remedies::Rebalance),
    Consolidate(remedies::Consolidate),
    Waves(remedies::Waves),
    Tolerance(remedies::Tolerance),
    Replay(replay::Replay),
    Convert(convert::Convert),
    Report(report::Report),
    #[command(alias = "allocate")]
    Place(place::Place),
    Release(release::Release),
    Move(moves::Move),
    Claim(claim::Claim),
    Servers(claim::Servers),
    Allocations(place::Allocations),
    Usage(usage::Usage),
    Assignments(hosts::Assignments),
    #[command(aliases = ["state", "set-state"])]
    Mark(hosts::Mark),
    /// Remove a node that holds nothing
    #[command(after_help = "Example:\n  plimsoll retire n1 --cluster lon-1")]
    Retire(hosts::Host),
    #[command(alias = "clusters")]
    Status(status::Status),
    #[command(alias = "search")]
    Find(find::Find),
    #[command(alias = "queue")]
    Queues(queues::Queues),
    #[command(alias = "node")]
    Nodes(nodes::Nodes),
    #[command(alias = "drain")]
    Evacuate(evacuate::Evacuate),
    /// Keep new work and failovers off nodes
    #[command(after_help = "Example:\n  plimsoll cordon n1 n2 --cluster lon-1")]
    Cordon(cordon::Cordon),
    /// Lift cordons, and cancel the moves off those nodes that no report has confirmed
    #[command(after_help = "Example:\n  plimsoll uncordon n1 --cluster lon-1")]
    Uncordon(cordon::Cordon),
    Policy(policy::Policy),
    KubeReport(kube_report::KubeReport),
    KubeExtender(kube_extender::KubeExtender),
    #[command(alias = "completion")]
    Completions(completions::Completions),
}

/// What a command that ran to its end found: exit status 0 or 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
}

impl From<bool> for Answer {
    fn from(is_yes: bool) -> Self {
        if is_yes { Self::Yes } else { Self::No }
    }
}

/// Why there is no answer: exit status 2.
#[derive(Debug, thiserror::Error, derive_more::From)]
pub enum Failure {
    #[error(transparent)]
    File(#[from] formats::Error),
    #[error(transparent)]
    Server(#[from] client::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{}", Problem::from(.0.clone()))]
    Pool(#[from] pool::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] std::io::Error),
    #[error("{0}")]
    #[from(String, &'static str)]
    Other(String),
}

type Result<T = Answer> = std::result::Result<T, Failure>;

impl Command {
    /// `program` describes the whole command line, for completions.
    pub fn run(self, program: fn() -> clap::Command) -> ExitCode {
        terminal::honour_no_color();
        let outcome = match self {
            Self::Check(command) => command.run(),
            Self::Owners(command) => command.run(),
            Self::Find(command) => command.run(),
            Self::Forecast(command) => command.run(),
            Self::WhatIf(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Convert(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Place(command) => command.run(),
            Self::Release(command) => command.run(),
            Self::Claim(command) => command.run(),
            Self::Repair(command) => command.run(),
            Self::Rebalance(command) => command.run(),
            Self::Consolidate(command) => command.run(),
            Self::Waves(command) => command.run(),
            Self::Tolerance(command) => command.run(),
            Self::Move(command) => command.run(),
            Self::Servers(command) => command.run(),
            Self::Allocations(command) => command.run(),
            Self::Usage(command) => command.run(),
            Self::Assignments(command) => command.run(),
            Self::Mark(command) => command.run(),
            Self::Retire(command) => command.retire(),
            Self::Status(command) => command.run(),
            Self::Queues(command) => command.run(),
            Self::Nodes(command) => command.run(),
            Self::Evacuate(command) => command.run(),
            Self::Cordon(command) => command.run(),
            Self::Uncordon(command) => command.undo(),
            Self::Policy(command) => command.run(),
            Self::KubeReport(command) => command.run(),
            Self::KubeExtender(command) => command.run(),
            Self::Completions(command) => command.run(program()),
        };
        match outcome {
            Ok(Answer::Yes) => ExitCode::SUCCESS,
            Ok(Answer::No) => ExitCode::from(1),
            Err(failure) => {
                terminal::error(&failure.explained());
                ExitCode::from(2)
            }
        }
    }
}

impl Failure {
    fn explained(&self) -> String {
        let advice = match self {
            Self::Server(client::Error::Problem(problem)) if problem.status == 401 => "; set PLIMSOLL_TOKEN or --token",
            Self::Server(client::Error::Unreachable { cause, .. }) if cause.contains("certificate") => {
                "; for a private CA, give --ca-cert"
            }
            _ => "",
        };
        format!("{self}{advice}")
    }
}
