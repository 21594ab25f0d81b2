use clap::Args;

use super::{
    Result,
    args::{self, Subject, Target},
    local::NOW,
    terminal::{self, Page, Table, Tone, count},
};
use crate::{
    formats::{notation, width},
    pool::{HOSTNAME_LABEL, Sight},
    wire::{AddedNodes, Lifecycle, Name, Node, Recovery, Relocation, Text, WhatIfRequest},
};

/// The starts of the keys of taints that a new node does not inherit.
const PASSING_TAINTS: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
];

/// Try removing or adding nodes, and see what would move and what would be stranded
///
/// Changes nothing. Exits with 0 if every workload finds room, 1 if not, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll what-if cluster.json --remove n1,n2
  plimsoll what-if cluster.json --remove-label topology.kubernetes.io/zone=eu-west-1a
  plimsoll what-if nodes.csv workloads.csv --remove rack=r1 --add count=2,cpu=32,memory=128GiB,rack=r4
  plimsoll what-if --server http://127.0.0.1:8080 --cluster lon-1 --add like=n1,count=3")]
pub struct WhatIf {
    /// A node to remove
    #[arg(long, aliases = ["remove-node", "remove-nodes", "node", "nodes", "lose"], value_name = "NODE")]
    #[arg(value_delimiter = ',', required_unless_present_any = ["remove_label", "add"])]
    remove: Vec<String>,
    /// Remove the nodes that have all of these labels
    #[arg(short = 'l', long, aliases = ["remove-labels", "label", "selector"], value_name = "KEY=VALUE")]
    #[arg(value_delimiter = ',', value_parser = notation::pair)]
    remove_label: Vec<(Text, Text)>,
    /// Nodes to add: resources and labels as KEY=VALUE, with count, name, group, taint, or like=NODE to copy one
    #[arg(long, aliases = ["add-node", "add-nodes"], value_name = "KEY=VALUE,...")]
    add: Vec<String>,
    /// Move workloads that have no failover promise too, where there is room
    #[arg(long)]
    move_unprotected: bool,
    #[command(flatten)]
    target: Target,
}

impl WhatIf {
    pub fn run(self) -> Result {
        let mut remove = args::removal(&self.remove, &self.remove_label)?;
        let subject = self.target.open()?;
        let nodes = subject.snapshot()?.nodes.unwrap_or_default();
        if let Some(labels) = &mut remove.labels {
            labels.0 = labels.0.iter().map(|(key, value)| (args::meant_label(key, &nodes), value.clone())).collect();
        }
        let add =
            self.add.iter().map(|text| added_nodes(text, &nodes).map_err(|cause| format!("--add {text}: {cause}")));
        let request = WhatIfRequest {
            move_unprotected: Some(self.move_unprotected),
            remove: Some(remove),
            add: Some(add.collect::<std::result::Result<_, _>>()?),
        };
        terminal::warn(&args::unchecked_rules(&nodes));
        let progress = terminal::progress("Moving workloads", None);
        let answer = match &subject {
            Subject::Remote(client, cluster) => client.post(&["clusters", cluster, "what-if"], &request)?,
            Subject::Local(local) => {
                let (question, pool) = (request.into_model()?, local.fork()?);
                let revision = pool.revision();
                let answer = pool.what_if(&local.name, &question, (Sight::ALL, &Default::default()), NOW)?;
                Relocation::of(answer, revision)
            }
        };
        drop(progress);
        self.target.output.show(&answer, |page| draw(page, &answer, "FITS", "DOES NOT FIT"))?;
        Ok(answer.fits.into())
    }
}

pub fn added_nodes(text: &str, nodes: &[Node]) -> std::result::Result<AddedNodes, String> {
    let pairs = notation::list(text, notation::pair)?;
    let mut added = match pairs.iter().find(|(key, _)| &**key == "like") {
        Some((_, name)) => {
            copy_of(nodes.iter().find(|node| node.name.0 == name.0).ok_or(format!("there is no node {name}"))?)
        }
        None => AddedNodes::default(),
    };
    let is_resource = |key: &str| {
        notation::is_standard_resource(key)
            || nodes.iter().flat_map(|node| &node.capacity).any(|has| has.0.contains(key))
    };
    let mut amounts = Vec::new();
    for (key, value) in pairs {
        match &*key {
            "like" => {}
            "count" => {
                added.count = Some(value.parse().map_err(|_| format!("the count {value} is not a whole number"))?)
            }
            "name" => added.name = Some(value.parse()?),
            "group" => added.group = Some(value.parse()?),
            "taint" => added.taints.get_or_insert_default().push(notation::taint(&value)?),
            name if is_resource(name) => amounts.push((name.parse::<Name>()?, value.to_string())),
            _ => added.labels.get_or_insert_default().0.insert(args::meant_label(&key, nodes), value.0),
        }
    }
    args::resources(&amounts)?.0.iter().for_each(|(name, amount)| added.capacity.0.insert(name.clone(), *amount));
    if added.capacity.0.is_empty() {
        return Err("give the nodes' size, as in cpu=32,memory=128Gi, or like=NODE".into());
    }
    if width::binds(nodes) {
        let is_resized = amounts.iter().any(|(name, _)| name.0 == "cpu");
        width::describe(added.labels.get_or_insert_default(), &added.capacity, is_resized);
    }
    // A node outside the cluster's only group could take nothing.
    let first_group = nodes.first().and_then(|node| node.group.clone());
    added.group =
        added.group.or(first_group.filter(|group| nodes.iter().all(|node| node.group.as_ref() == Some(group))));
    Ok(added)
}

/// Without what identifies the node, tells of its health or marks it for removal. Its workloads that never move would
/// run on the copy too, so they are its baseline. The pool adds those of DaemonSets to any new node.
fn copy_of(node: &Node) -> AddedNodes {
    let mut labels = node.labels.clone().unwrap_or_default();
    labels.0.retain(|key, value| key != HOSTNAME_LABEL && *value != node.name.0);
    let mut baseline = node.baseline.clone().unwrap_or_default();
    let fixed = node.workloads.iter().flatten().filter(|each| {
        let lifecycle = each.scheduling.as_ref().and_then(|scheduling| scheduling.lifecycle);
        let is_static = lifecycle == Some(Lifecycle::Daemon) && each.owner.is_none();
        each.recovery == Some(Recovery::None) && (lifecycle.is_none() || is_static)
    });
    fixed.flat_map(|workload| &workload.resources).for_each(|resources| baseline.0.add(&resources.0));
    let taints =
        node.taints.iter().flatten().filter(|taint| !PASSING_TAINTS.iter().any(|it| taint.key.starts_with(it)));
    AddedNodes {
        capacity: node.capacity.clone().unwrap_or_default(),
        baseline: Some(baseline),
        labels: Some(labels),
        taints: Some(taints.cloned().collect()),
        group: node.group.clone(),
        ..AddedNodes::default()
    }
}

/// `success` and `failure` are the headlines for when nothing is stranded, and for when something is.
pub fn draw(page: &mut Page, answer: &Relocation, success: &str, failure: &str) {
    let moves = count(answer.moves.len(), "move");
    match (answer.fits, answer.redundant_after) {
        (true, true) => page.verdict(Tone::Good, success, format!("{moves}, and the cluster is redundant afterwards")),
        (true, false) => {
            page.verdict(Tone::Doubtful, success, format!("{moves}, but the cluster is not redundant afterwards"))
        }
        (false, _) => {
            let doubt = if answer.proven { "" } else { " (the search gave up, so a way may exist)" };
            let stranded = count(answer.stranded.len(), "workload");
            page.verdict(Tone::Bad, failure, format!("{stranded} stranded{doubt}, {moves}"));
        }
    }
    let mut table = Table::new(["workload", "outcome", "from", "to"]);
    answer.stranded.iter().for_each(|name| table.row([name.into(), Tone::Bad.on("stranded")]));
    for (outcome, moves) in [("moves", &answer.moves), ("new secondary", &answer.new_secondaries)] {
        for each in moves {
            table.row([(&each.workload).into(), outcome.into(), (&each.from).into(), (&each.to).into()]);
        }
    }
    answer.lost.iter().for_each(|name| table.row([name.into(), Tone::Doubtful.on("ends with its node")]));
    answer.evicted.iter().for_each(|name| table.row([name.into(), Tone::Doubtful.on("evicted")]));
    page.table(table);
    page.list("Why", &answer.reasons.iter().map(|it| format!("{}: {}", it.workload, it.detail)).collect::<Vec<_>>());
}
