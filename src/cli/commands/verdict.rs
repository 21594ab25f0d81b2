//! One cluster's verdict, and how it is shown: first who goes down, then the load line, then each workload.

use serde::Serialize;

use super::{
    Result,
    local::{self, Local, NOW},
    status::{load_table, tightest},
    terminal::{self, Page, Table, Tone, count},
};
use crate::{
    model::{Cover, Name},
    pool::Sight,
    wire::{Load, Redundancy, Verdict, name_a_few},
};

const MOST_OWNERS: usize = 20;
const MOST_ROWS: usize = 200;

#[derive(Serialize)]
pub struct Checked {
    pub name: Name,
    #[serde(flatten)]
    pub reply: Redundancy,
    #[serde(skip)]
    pub overloads: Vec<String>,
    /// What a brief search found, if it is not redundant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<crate::wire::Repair>,
    #[serde(skip)]
    load: Load,
    #[serde(skip)]
    size: String,
}

pub fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Down | Verdict::AtRisk => Tone::Bad,
        Verdict::Unknown | Verdict::Unchecked => Tone::Doubtful,
        Verdict::Likely | Verdict::Safe => Tone::Good,
    }
}

/// With the words that say it without the table of verdicts.
pub fn draw_headline(page: &mut Page, reply: &Redundancy) {
    let verdict = reply.standing.verdict;
    let meaning = match verdict {
        Verdict::Down | Verdict::AtRisk => "NOT REDUNDANT",
        Verdict::Unknown => "NOT KNOWN",
        Verdict::Unchecked => "NOT CHECKED",
        Verdict::Likely | Verdict::Safe => "REDUNDANT",
    };
    let (tone, see) = match reply.warnings.len() {
        warnings @ 1.. if reply.standing.redundant => {
            (Tone::Doubtful, format!(" But see {}.", count(warnings, "warning")))
        }
        _ => (tone(verdict), String::new()),
    };
    page.verdict(tone, &format!("{meaning} ({verdict})"), format!("{}{see}", reply.standing.summary));
}

/// One reply for clusters that are sorted from the worst, which has the lists of all.
pub fn together(all: &[Checked]) -> Option<Redundancy> {
    let (worst, others) = all.split_first()?;
    let mut reply = worst.reply.clone();
    for Checked { reply: other, .. } in others {
        reply.standing.uncovered_count += other.standing.uncovered_count;
        reply.risks.extend_from_slice(&other.risks);
        reply.uncovered.extend_from_slice(&other.uncovered);
        reply.offline_nodes.extend_from_slice(&other.offline_nodes);
        reply.lost.extend_from_slice(&other.lost);
        reply.warnings.extend_from_slice(&other.warnings);
    }
    let failing = Vec::from_iter(all.iter().filter(|it| !it.reply.standing.redundant).map(|it| &it.name));
    reply.standing.summary = match failing.len() {
        _ if others.is_empty() => reply.standing.summary,
        0 => format!("None of the {} clusters is at risk.", all.len()),
        count => format!("That is so for {count} of {} clusters: {}.", all.len(), name_a_few(&failing)),
    };
    Some(reply)
}

/// For a spreadsheet: a row for each workload that is uncovered or that an order strands, or else one for the cluster.
pub fn sheet(all: &[Checked]) -> Table {
    let mut table = Table::new(["cluster", "verdict", "workload", "node", "owner", "reason", "detail"]);
    for Checked { name, reply, .. } in all {
        let mut row = |cells: [&str; 5]| {
            table.row([name.into(), reply.standing.verdict.into()].into_iter().chain(cells.map(Into::into)))
        };
        for it in &reply.uncovered {
            let (node, owner) = (it.node.as_deref().unwrap_or_default(), it.owner.as_deref().unwrap_or_default());
            row([&it.workload, node, owner, &it.reason.to_string(), &it.detail]);
        }
        let listed = std::collections::BTreeSet::from_iter(reply.uncovered.iter().map(|it| &it.workload));
        for loss in &reply.at_risk {
            let (reason, detail) = match is_about_several(reply) {
                true => ("no_room", format!("it has no node if {} are lost together", loss.domain)),
                false => ("order", format!("the scheduler can leave it without a node if {} is lost", loss.domain)),
            };
            loss.workloads.iter().filter(|it| !listed.contains(it)).for_each(|it| row([it, "", "", reason, &detail]));
        }
        if reply.uncovered.is_empty() && reply.at_risk.is_empty() {
            row(["", "", "", "", &reply.standing.summary]);
        }
    }
    table
}

impl Checked {
    /// `served` is a server's own answer for this cluster.
    pub fn of(local: &mut Local, served: Option<Redundancy>) -> Result<Self> {
        let snapshot = local.snapshot()?;
        let overloads = local::audit(&snapshot)?;
        let mut reply = match served {
            Some(served) => served,
            None => {
                let judgement = local.judge()?;
                Redundancy::of(local.cluster()?, judgement, (Sight::ALL, NOW), usize::MAX)
            }
        };
        reply.warnings.clone_from(&local.warnings);
        if snapshot.workloads.is_empty() && snapshot.outlook.pending.is_empty() {
            reply.warnings.push("there are no workloads, so there is nothing to fail over".into());
        }
        if !overloads.is_empty() {
            reply.warnings.push(format!("even before any failure: {}", name_a_few(&overloads)));
        }
        let exempt = snapshot.workloads.iter().filter(|placed| placed.cover == Cover::Exempt).count();
        let exempt = if exempt == 0 { String::new() } else { format!(", {exempt} with no need to fail over") };
        let size = format!(
            "{}, {}{exempt}.",
            count(snapshot.nodes.len(), "node"),
            count(snapshot.workloads.len(), "workload")
        );
        Ok(Self { repair: None, reply, name: snapshot.cluster, overloads, load: local.cluster()?.load().into(), size })
    }

    /// A page to hand on is whole, and a terminal gets the first rows.
    pub fn draw(&self, page: &mut Page, is_whole: bool) {
        let reply = &self.reply;
        draw_headline(page, reply);
        page.line(&self.size);
        let most = |most| if is_whole { usize::MAX } else { most };
        self.draw_risks(page, most(MOST_OWNERS));
        page.list("Good to know", &reply.notes);
        self.draw_load(page);
        self.draw_workloads(page, most(MOST_ROWS));
    }

    fn draw_risks(&self, page: &mut Page, most: usize) {
        let risks = &self.reply.risks;
        let mut lines = Vec::from_iter(risks.iter().take(most).map(|risk| {
            let domains = name_a_few(&Vec::from_iter(risk.domains.iter().map(|it| &**it)));
            let when = match risk.domains.len() {
                0 => "now".into(),
                1 if is_about_several(&self.reply) => format!("if {domains} are lost together"),
                1 => format!("if {domains} is lost"),
                _ => format!("if any of {domains} is lost"),
            };
            let own =
                if risk.workloads > 1 { format!(" ({})", count(risk.workloads, "workload")) } else { String::new() };
            format!("{}{own}, {when}: {}. To fix it, {}.", risk.owner, risk.why, risk.remedy)
        }));
        lines.extend((risks.len() > most).then(|| format!("and {} more, which `-o json` lists", risks.len() - most)));
        page.list(if self.reply.standing.verdict == Verdict::Unknown { "In doubt" } else { "Who goes down" }, &lines);
    }

    fn draw_load(&self, page: &mut Page) {
        if let Some((name, share)) = tightest(&self.load) {
            let how = if share >= 10.0 { "far over".into() } else { format!("at {} of", terminal::percent(share)) };
            page.gap();
            page.line(format!("The tightest resource is {name}, {how} the load line."));
        }
        page.table(load_table(&self.load));
    }

    fn draw_workloads(&self, page: &mut Page, most: usize) {
        let (uncovered, mut table) = (&self.reply.uncovered, Table::new(["uncovered", "node", "reason", "shortfall"]));
        for each in uncovered.iter().take(most) {
            let node = each.node.as_deref().unwrap_or("-");
            table.row([(&each.workload).into(), node.into(), Tone::Bad.on(each.reason), (&each.detail).into()]);
        }
        page.table(table);
        if uncovered.len() > most {
            page.line(format!("and {} more, which `-o json` lists", uncovered.len() - most));
        }
    }
}

/// Only a scheduler's order and a loss of several domains strand work that has its plan.
fn is_about_several(reply: &Redundancy) -> bool {
    reply.any_order.is_none() && reply.uncovered.is_empty() && !reply.at_risk.is_empty()
}
