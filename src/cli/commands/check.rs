use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;

use super::{
    Result,
    args::{Loaded, Target},
    gate::{self, Deploy},
    local::Local,
    terminal::{self, Page, html},
    verdict::{self, Checked},
};
use crate::{
    model,
    wire::{Name, Redundancy, Verdict},
};

/// Say whether a cluster survives the loss of any one node, rack or zone
///
/// Exits with 0 if it does, 1 if it does not or that cannot be told, and 2 on an error.
#[derive(Args)]
#[command(after_help = "Examples:
  kubectl get nodes,pods,pvc,pv,pdb,csinodes,namespaces,priorityclasses,runtimeclasses -A -o json > cluster.json
  plimsoll check cluster.json --failure-domain zone
  helm template shop ./chart | plimsoll check cluster.json --apply - --namespace shop
  plimsoll check rvtools.xlsx --report report.html
  plimsoll check nodes.csv workloads.csv --failure-domain rack
  plimsoll check --server http://127.0.0.1:8080 --cluster lon-1 -o json")]
pub struct Check {
    /// Exit with 1 if the verdict is only likely, or if there is any warning
    #[arg(long)]
    strict: bool,
    /// Judge the cluster as it would be after `kubectl apply` of this file or directory; - is standard input
    #[arg(long, value_name = "MANIFESTS")]
    apply: Vec<PathBuf>,
    /// The namespace of applied objects that name none [default: default]
    #[arg(short, long, requires = "apply")]
    namespace: Option<Name>,
    /// Also write the result as one self-contained page
    #[arg(long, value_name = "FILE.html", value_parser = page_name)]
    report: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

/// An input that is taken for the page by mistake must not be written over.
fn page_name(text: &str) -> std::result::Result<PathBuf, &'static str> {
    let is_page = [".html", ".htm"].iter().any(|ending| text.to_lowercase().ends_with(ending));
    is_page.then(|| text.into()).ok_or("the page's name must end in .html")
}

/// The API's reply, with what only files can add.
#[derive(Serialize)]
struct Outcome<'a> {
    #[serde(flatten)]
    reply: Redundancy,
    #[serde(skip_serializing_if = "is_single")]
    clusters: &'a [Checked],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    assumptions: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    applied: Option<&'a Deploy>,
}

fn is_single(clusters: &[Checked]) -> bool {
    clusters.len() == 1
}

impl Check {
    pub fn run(self) -> Result {
        if self.target.reads_standard_input() && self.apply.iter().any(|path| path == Path::new("-")) {
            return Err("standard input can hold the cluster or the manifests, not both; give one as a file".into());
        }
        let (clusters, assumptions, mut served) = self.read()?;
        if clusters.len() > 1 && !self.apply.is_empty() {
            return Err("the files hold several clusters; say with --cluster which one --apply is for".into());
        }
        let (mut all, mut deploy) = (Vec::new(), None);
        for mut loaded in clusters {
            if self.apply.is_empty() {
                let mut local = Local::load(loaded)?;
                let mut checked = Checked::of(&mut local, served.take())?;
                if matches!(checked.reply.standing.verdict, Verdict::Down | Verdict::AtRisk) {
                    checked.repair = super::remedies::ask_locally(
                        &local,
                        crate::wire::RepairRequest { brief: Some(true), ..Default::default() },
                    )
                    .ok();
                }
                all.push(checked);
            } else {
                let before = loaded.clone();
                let applied = self.target.reading.apply(&self.apply, &mut loaded, self.namespace.as_ref())?;
                let (checked, outcome) = gate::judge(before, loaded, applied)?;
                all.push(checked);
                deploy = Some(outcome);
            }
        }
        all.iter().for_each(|each| terminal::warn(&each.reply.warnings));
        // An empty cluster says nothing against the others.
        all.sort_by_key(|it| {
            (it.reply.standing.verdict == Verdict::Unchecked, model::Verdict::from(it.reply.standing.verdict))
        });
        let reply = verdict::together(&all).ok_or("there is no cluster")?;
        let outcome = Outcome { reply, clusters: &all, assumptions: &assumptions, applied: deploy.as_ref() };
        if let Some(path) = &self.report {
            let mut page = Page::default();
            outcome.draw(&mut page, true);
            page.list("Warnings", &outcome.reply.warnings);
            let written = std::fs::write(path, html::render(&page, "Failover check"));
            written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        self.target.output.show(&outcome, |page| match self.target.output.is_csv() {
            true => page.table(verdict::sheet(&all)),
            false => outcome.draw(page, false),
        })?;
        let is_certain = |it: &Checked| it.reply.warnings.is_empty() && it.reply.standing.verdict != Verdict::Likely;
        let passes = |it: &Checked| it.reply.standing.redundant && (!self.strict || is_certain(it));
        Ok((all.iter().all(passes) && deploy.is_none_or(|deploy| deploy.misfits.is_empty())).into())
    }

    /// Also what was assumed of files, or a server's own answer if nothing is supposed.
    fn read(&self) -> Result<(Vec<Loaded>, Vec<String>, Option<Redundancy>)> {
        let Some((client, cluster)) = self.target.remote()? else {
            return self.target.read_each().map(|(clusters, assumptions)| (clusters, assumptions, None));
        };
        let loaded = self.target.download(&client, &cluster)?;
        let is_as_served = !self.target.policy.are_given() && self.apply.is_empty();
        let served = is_as_served.then(|| client.get(&["clusters", &cluster, "redundancy"])).transpose()?;
        Ok((vec![loaded], Vec::new(), served))
    }
}

impl Outcome<'_> {
    fn draw(&self, page: &mut Page, is_whole: bool) {
        self.applied.inspect(|deploy| deploy.draw_misfits(page));
        let are_several = !is_single(self.clusters);
        if are_several {
            verdict::draw_headline(page, &self.reply);
        }
        for each in self.clusters {
            if are_several {
                page.heading(format!("Cluster {}", each.name));
            }
            each.draw(page, is_whole);
            match &each.repair {
                Some(repair) if repair.redundant_after && !repair.moves.is_empty() => {
                    page.heading(format!("Fix: {}", super::remedies::steps_of(repair)));
                    super::remedies::draw_repair(page, repair);
                    repair.warnings.iter().for_each(|note| page.line(format!("Note: {note}.")));
                }
                Some(_) => {
                    page.line("`plimsoll repair` searches longer for moves, and with --add for the nodes to buy.")
                }
                None => {}
            }
        }
        self.applied.inspect(|deploy| deploy.draw_changes(page));
        page.list("Assumed", self.assumptions);
    }
}
