//! What to do about a cluster, from its files or from a server.

use std::path::PathBuf;

use clap::Args;

use super::{
    Answer, Result,
    args::{self, Subject, Target},
    local::{Local, NOW},
    moves::move_table,
    terminal::{self, Page, Table, Tone, count, percent},
    what_if::added_nodes,
};
use crate::{
    formats::notation,
    wire::{self, Name, Remedy, Text, name_a_few},
};

#[derive(Args)]
pub struct Question {
    /// A workload, or an owner, that must stay where it is
    #[arg(long, alias = "pinned", value_name = "NAME", value_delimiter = ',')]
    pin: Vec<Name>,
    #[command(flatten)]
    target: Target,
}

pub fn ask_locally<R: Remedy>(local: &Local, request: R) -> Result<R::Reply> {
    Ok(request.answer(local.fork()?, &local.name, NOW).map_err(|problem| problem.to_string())?)
}

fn ask<R: Remedy>(subject: &Subject, route: &str, request: R) -> Result<R::Reply> {
    let _progress = terminal::progress("Searching", None);
    match subject {
        Subject::Remote(client, cluster) => Ok(client.post(&["clusters", cluster, route], &request)?),
        Subject::Local(local) => ask_locally(local, request),
    }
}

fn if_cut_short(is_complete: bool) -> &'static str {
    if is_complete { "" } else { " (the search ran out of its budget)" }
}

/// Find the fewest nodes to add, and then the fewest moves, that make a cluster redundant
///
/// Changes nothing. Exits with 0 if the cluster is redundant after the repair, 1 if not, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll repair cluster.json --add like=n1
  plimsoll repair --server http://127.0.0.1:8080 --for deployment.yaml
  plimsoll repair --cluster lon-1 -o json | plimsoll move --cluster lon-1 --file -")]
pub struct Repair {
    /// The most moves to propose
    #[arg(long, value_name = "N")]
    max_moves: Option<usize>,
    /// A kind of node that may be added, as for what-if; its count is the most of that kind
    #[arg(long, value_name = "KEY=VALUE,...")]
    add: Vec<String>,
    /// Also make room for the workloads in this file: manifests, a table or an allocation request
    #[arg(long = "for", aliases = ["workloads", "manifest"], value_name = "FILE")]
    request: Option<PathBuf>,
    #[command(flatten)]
    question: Question,
}

impl Repair {
    pub fn run(mut self) -> Result {
        // A cluster's own files have what its manifests refer to, and a request says which of a server's it is for.
        let target = &mut self.question.target;
        let read = |target: &Target, context: Option<&_>| {
            let read = |path| target.reading.read_workloads(path, context.unwrap_or(&Default::default()));
            self.request.as_deref().map(read).transpose()
        };
        let early = if target.names_only_a_server() { read(target, None)? } else { None };
        target.default_to(early.as_ref().and_then(|request| request.cluster.clone()));
        let subject = target.open()?;
        let request = if early.is_some() { early } else { read(target, subject.context())? };
        let target = &self.question.target;
        let nodes = if self.add.is_empty() { Vec::new() } else { subject.snapshot()?.nodes.unwrap_or_default() };
        let add =
            self.add.iter().map(|text| added_nodes(text, &nodes).map_err(|cause| format!("--add {text}: {cause}")));
        let mut workloads = request.and_then(|request| request.workloads);
        if let Subject::Local(local) = &subject {
            workloads.iter_mut().flatten().for_each(|workload| local.bind(workload));
        }
        let (add, pinned) = (Some(add.collect::<std::result::Result<_, _>>()?), Some(self.question.pin.clone()));
        let reply = ask(
            &subject,
            "repairs",
            wire::RepairRequest { max_moves: self.max_moves, add, workloads, pinned, ..Default::default() },
        )?;
        terminal::warn(&reply.warnings);
        target.output.show(&reply, |page| {
            let (steps, doubt) = (steps_of(&reply), if_cut_short(reply.complete));
            match (reply.redundant_after, steps.is_empty()) {
                (true, true) => page.verdict(Tone::Good, "NOTHING TO DO", &reply.summary),
                (true, false) if reply.minimal => {
                    page.verdict(Tone::Good, "REPAIRABLE", format!("{steps}, and no less would do"))
                }
                (true, false) => page.verdict(Tone::Good, "REPAIRABLE", steps),
                (false, true) => page.verdict(Tone::Bad, "NO REPAIR", format!("{}{doubt}", reply.summary)),
                (false, false) => {
                    page.verdict(Tone::Bad, "PARTLY REPAIRABLE", format!("after {steps}: {}{doubt}", reply.summary))
                }
            }
            draw_repair(page, &reply);
            page.list(
                "Advice",
                &reply.advice.iter().map(|it| format!("{}: {}", it.workload, it.detail)).collect::<Vec<_>>(),
            );
            if !reply.redundant_after && self.add.is_empty() {
                page.line("To see what to buy, offer a kind of node: --add like=NODE");
            }
        })?;
        Ok(reply.redundant_after.into())
    }
}

/// "2 added nodes and 1 move".
pub fn steps_of(repair: &wire::Repair) -> String {
    let added = repair.add.iter().filter_map(|kind| kind.count).sum();
    let parts = [(added, "added node"), (repair.moves.len(), "move")].into_iter().filter(|(number, _)| *number > 0);
    parts.map(|(number, noun)| count(number, noun)).collect::<Vec<_>>().join(" and ")
}

pub fn draw_repair(page: &mut Page, repair: &wire::Repair) {
    for kind in &repair.add {
        let labels =
            kind.labels.iter().flat_map(|labels| labels.0.iter()).map(|(key, value)| format!(", {key}={value}"));
        page.line(format!(
            "Add {}: {}{}",
            count(kind.count.unwrap_or(1), "node"),
            kind.capacity.0.in_words(),
            labels.collect::<String>()
        ));
    }
    page.table(move_table(&repair.moves));
}

/// Find moves that even out the load, and cost no workload its cover
///
/// Changes nothing.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll rebalance nodes.csv workloads.csv --max-moves 10
  plimsoll rebalance --cluster lon-1 -o json | plimsoll move --cluster lon-1 --file -")]
pub struct Rebalance {
    /// The most moves to propose
    #[arg(long, value_name = "N")]
    max_moves: Option<usize>,
    #[command(flatten)]
    question: Question,
}

impl Rebalance {
    pub fn run(self) -> Result {
        let Question { pin, target } = self.question;
        let reply = ask(
            &target.open()?,
            "rebalances",
            wire::RebalanceRequest { max_moves: self.max_moves, pinned: Some(pin) },
        )?;
        terminal::warn(&reply.warnings);
        target.output.done(&reply, |page| {
            let (before, after, doubt) = (percent(reply.before), percent(reply.after), if_cut_short(reply.complete));
            match reply.moves.len() {
                0 => page.verdict(
                    Tone::Good,
                    "BALANCED",
                    format!("no move is worth making; the nodes' use deviates by {before}"),
                ),
                moves => page.verdict(
                    Tone::Good,
                    "CAN BE EVENED",
                    format!("with {}, the deviation goes from {before} to {after}{doubt}", count(moves, "move")),
                ),
            }
            page.table(move_table(&reply.moves));
        })
    }
}

/// Find nodes that can go, with all that is covered staying so
///
/// Changes nothing.
#[derive(Args)]
#[command(after_help = "Example:\n  plimsoll consolidate cluster.json --pin postgres")]
pub struct Consolidate {
    #[command(flatten)]
    question: Question,
}

impl Consolidate {
    pub fn run(self) -> Result {
        let Question { pin, target } = self.question;
        let reply = ask(&target.open()?, "consolidations", wire::ConsolidationRequest { pinned: Some(pin) })?;
        terminal::warn(&reply.warnings);
        target.output.done(&reply, |page| {
            let (nodes, moves) = (count(reply.nodes.len(), "node"), count(reply.moves.len(), "move"));
            match reply.nodes.is_empty() {
                true => page.verdict(
                    Tone::Plain,
                    "NO NODE CAN GO",
                    format!("each is needed{}", if_cut_short(reply.complete)),
                ),
                false => page.verdict(
                    Tone::Good,
                    "CAN SHRINK",
                    format!("by {nodes}, after {moves}{}", if_cut_short(reply.complete)),
                ),
            }
            page.list("Drain", &reply.nodes.iter().map(ToString::to_string).collect::<Vec<_>>());
            page.table(move_table(&reply.moves));
        })
    }
}

/// Plan the rounds in which to reboot every node, safe at every step
///
/// Changes nothing. Exits with 0 if every node has a wave, 1 if one is blocked, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll waves cluster.json --max-nodes 4
  plimsoll waves --cluster lon-1 -l rack=r1 --use-reserve")]
pub struct Waves {
    /// Only these nodes [default: all]
    #[arg(long, alias = "nodes", value_name = "NODE", value_delimiter = ',')]
    node: Vec<String>,
    /// Only the nodes that have all of these labels
    #[arg(short, long, alias = "selector", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = notation::pair)]
    label: Vec<(Text, Text)>,
    /// The most nodes in one wave
    #[arg(long, value_name = "N")]
    max_nodes: Option<usize>,
    /// Let a wave use the failover reserve, so that the cluster may not survive a loss meanwhile
    #[arg(long, alias = "no-require-redundant")]
    use_reserve: bool,
    #[command(flatten)]
    question: Question,
}

impl Waves {
    pub fn run(self) -> Result {
        let (Question { pin, target }, wire::Removal { nodes, labels }) =
            (self.question, args::removal(&self.node, &self.label)?);
        let request = wire::WavesRequest {
            nodes,
            labels,
            max_nodes: self.max_nodes,
            require_redundant: Some(!self.use_reserve),
            pinned: Some(pin),
        };
        let reply = ask(&target.open()?, "waves", request)?;
        terminal::warn(&reply.warnings);
        target.output.show(&reply, |page| {
            let (waves, moves) =
                (count(reply.waves.len(), "wave"), count(reply.waves.iter().map(|it| it.moves.len()).sum(), "move"));
            match reply.blocked.len() {
                0 => page.verdict(Tone::Good, "PLANNED", format!("{waves}, with {moves}")),
                blocked => page.verdict(
                    Tone::Bad,
                    "BLOCKED",
                    format!("{} cannot be emptied; the rest take {waves}", count(blocked, "node")),
                ),
            }
            let mut table = Table::new([">wave", "step", "name", "from", "to"]);
            for (wave, number) in reply.waves.iter().zip(1_usize..) {
                for it in &wave.moves {
                    table.row([
                        number.into(),
                        "move".into(),
                        (&it.workload).into(),
                        (&it.from).into(),
                        (&it.to).into(),
                    ]);
                }
                wave.nodes.iter().for_each(|node| table.row([number.into(), Tone::Good.on("take down"), node.into()]));
            }
            page.table(table);
            page.list(
                "Blocked",
                &reply.blocked.iter().map(|it| format!("{}: {}", it.node, it.detail)).collect::<Vec<_>>(),
            );
        })?;
        Ok(reply.blocked.is_empty().into())
    }
}

/// Say how many failure domains can be lost at once
///
/// Exits with 0 if at least one can, 1 if not, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Example:\n  plimsoll tolerance cluster.json --failure-domain rack")]
pub struct Tolerance {
    #[command(flatten)]
    target: Target,
}

impl Tolerance {
    pub fn run(self) -> Result {
        let reply: wire::Tolerance = match self.target.open()? {
            Subject::Remote(client, cluster) => client.get(&["clusters", &cluster, "tolerance"])?,
            Subject::Local(local) => ask_locally(&local, wire::ToleranceQuestion)?,
        };
        self.target.output.show(&reply, |page| {
            let (tone, domain) = (if reply.at_least > 0 { Tone::Good } else { Tone::Bad }, &reply.failure_domain);
            let bound = if reply.at_most > reply.at_least {
                format!(", and perhaps as many as {}", reply.at_most)
            } else {
                String::new()
            };
            page.verdict(
                tone,
                &format!("N+{}", reply.at_least),
                format!("any {} ({domain}) can be lost at once{bound}", count(reply.at_least, "domain")),
            );
            match reply.witness.iter().map(|name| &**name).collect::<Vec<_>>().as_slice() {
                [] => page.line("No workload is protected, so no loss strands one."),
                names => page.line(format!("Losing {} strands something.", name_a_few(names))),
            }
        })?;
        Ok(Answer::from(reply.at_least > 0))
    }
}
