use clap::Args;

use super::{
    Result,
    args::{Subject, Target},
    local::{self, Local},
    status::{load_table, tightest},
    terminal::{self, Page, Table, Tone, count},
};
use crate::{
    formats::{kubernetes, name_a_few},
    model::{Cover, FailureDomain, Snapshot},
    pool::Sight,
    wire::{Gap, Load, Redundancy},
};

const MOST_ROWS: usize = 200;

/// Say whether a cluster survives the loss of any one node, rack or zone
///
/// Exits with 0 if it does, 1 if it does not, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  kubectl get nodes,pods -A -o json | plimsoll check - --failure-domain topology.kubernetes.io/zone
  plimsoll check nodes.csv workloads.csv --failure-domain rack
  plimsoll check --server http://127.0.0.1:8080 --cluster lon-1 -o json")]
pub struct Check {
    /// Exit with 1 if there is any warning, such as a rule that is not modelled
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    target: Target,
}

impl Check {
    pub fn run(self) -> Result {
        let subject = self.target.open()?;
        let (local, served) = match subject {
            Subject::Local(local) => (*local, None),
            Subject::Remote(ref client, ref cluster) => {
                let snapshot = subject.snapshot()?;
                let served: Redundancy = client.get(&["clusters", cluster, "redundancy"])?;
                let unmodelled = kubernetes::unmodelled_rules(snapshot.nodes.as_deref().unwrap_or_default());
                let mut local = Local::load(snapshot)?;
                local.warnings.splice(0..0, unmodelled);
                terminal::warn(&local.warnings);
                (local, Some(served))
            }
        };
        let (cluster, snapshot) = (local.cluster()?, local.snapshot()?);
        let doubts = doubts(&snapshot, &local::audit(&snapshot)?);
        terminal::warn(&doubts);
        let mut verdict = served.unwrap_or_else(|| Redundancy::of(cluster, Sight::ALL, usize::MAX));
        verdict.warnings = [local.warnings.clone(), doubts].concat();
        self.target.output.show(&verdict, |page| {
            draw_verdict(page, &verdict, &snapshot);
            draw_load(page, &cluster.load().into());
            if !verdict.redundant {
                draw_uncovered(page, &verdict);
            }
        })?;
        Ok((verdict.redundant && (!self.strict || verdict.warnings.is_empty())).into())
    }
}

/// What would make a verdict of "redundant" worth less than it sounds.
fn doubts(snapshot: &Snapshot, overloads: &[String]) -> Vec<String> {
    let mut doubts = Vec::new();
    if snapshot.workloads.is_empty() {
        let advice = "add the pods, or a table of workloads with a `node` column";
        doubts.push(format!("there are no workloads, so there is nothing to fail over; {advice}"));
    }
    if !overloads.is_empty() {
        doubts.push(format!("even before any failure: {}", name_a_few(overloads)));
    }
    doubts
}

fn draw_verdict(page: &mut Page, verdict: &Redundancy, snapshot: &Snapshot) {
    let exempt = snapshot.workloads.iter().filter(|placed| placed.cover == Cover::Exempt).count();
    let protected = count(snapshot.workloads.len() - exempt, "workload");
    let loss = match &snapshot.policy.failure_domain {
        FailureDomain::Label(label) if snapshot.nodes.iter().any(|node| node.labels.contains(label)) => {
            label.to_string()
        }
        FailureDomain::Label(label) => format!("node (none has the label {label})"),
        FailureDomain::Node | FailureDomain::None => "node".into(),
    };
    if snapshot.policy.failure_domain == FailureDomain::None {
        page.verdict(Tone::Doubtful, "NOT CHECKED", "the failure domain is none");
    } else if !verdict.redundant {
        let verb = if verdict.uncovered.iter().any(|each| each.reason == Gap::Unknown) { "may" } else { "would" };
        let detail = format!("{} of {protected} {verb} not survive the loss of their {loss}", verdict.uncovered_count);
        page.verdict(Tone::Bad, "NOT REDUNDANT", detail);
    } else if verdict.warnings.is_empty() {
        page.verdict(Tone::Good, "REDUNDANT", format!("there is room to survive the loss of any one {loss}"));
    } else {
        let warnings = count(verdict.warnings.len(), "warning");
        let detail = format!("there is room to survive the loss of any one {loss}, but see {warnings}");
        page.verdict(Tone::Doubtful, "REDUNDANT", detail);
    }
    let (nodes, workloads) = (count(snapshot.nodes.len(), "node"), count(snapshot.workloads.len(), "workload"));
    let exempt = if exempt == 0 { String::new() } else { format!(", {exempt} with no need to fail over") };
    page.line(format!("{nodes}, {workloads}{exempt}."));
}

fn draw_load(page: &mut Page, load: &Load) {
    match tightest(load) {
        Some((name, share)) if share >= 10.0 => {
            page.line(format!("The tightest resource is {name}, far over the load line."))
        }
        Some((name, share)) => {
            page.line(format!("The tightest resource is {name}, at {} of the load line.", terminal::percent(share)));
        }
        None => {}
    }
    page.table(load_table(load));
}

fn draw_uncovered(page: &mut Page, verdict: &Redundancy) {
    let mut table = Table::new(["uncovered", "node", "reason", "shortfall"]);
    let shown = &verdict.uncovered[..verdict.uncovered.len().min(MOST_ROWS)];
    for each in shown {
        table.row([
            (&each.workload).into(),
            (&each.node).into(),
            Tone::Bad.on(each.reason),
            each.detail.as_deref().unwrap_or("-").into(),
        ]);
    }
    page.table(table);
    if verdict.uncovered_count > shown.len() {
        page.line(format!("and {} more, which `-o json` lists", verdict.uncovered_count - shown.len()));
    }
}
