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

#[derive(Clone, Serialize)]
pub struct Checked {
    #[serde(flatten)]
    pub reply: Redundancy,
    pub cluster: Name,
    #[serde(skip)]
    pub overloads: Vec<String>,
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
        Ok(Self { reply, cluster: snapshot.cluster, overloads, load: local.cluster()?.load().into(), size })
    }

    /// A page to hand on or to load into a spreadsheet is `whole`, and a terminal gets the first rows.
    pub fn draw(&self, page: &mut Page, is_whole: bool) {
        let (reply, verdict) = (&self.reply, self.reply.standing.verdict);
        let meaning = match verdict {
            Verdict::Down | Verdict::AtRisk => "NOT REDUNDANT",
            Verdict::Unknown => "NOT KNOWN",
            Verdict::Unchecked => "NOT CHECKED",
            Verdict::Likely | Verdict::Safe => "REDUNDANT",
        };
        let is_clouded = reply.standing.redundant && !reply.warnings.is_empty();
        let see =
            if is_clouded { format!(" But see {}.", count(reply.warnings.len(), "warning")) } else { String::new() };
        let tone = if is_clouded { Tone::Doubtful } else { tone(verdict) };
        page.verdict(tone, &format!("{meaning} ({verdict})"), format!("{}{see}", reply.standing.summary));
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
            let when = if domains.is_empty() { "now".into() } else { format!("if {domains} is lost") };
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
