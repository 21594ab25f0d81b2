use clap::Args;

use super::{
    Result,
    args::{Subject, Target},
    terminal::{Table, Tone},
};
use crate::{
    pool::Sight,
    wire::{Owner, Page},
};

/// List Deployments and other owners, each with the fewest replicas that any one loss leaves it
#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll owners cluster.json --failure-domain zone
  plimsoll owners --server http://127.0.0.1:8080 --cluster prod -o csv")]
pub struct Owners {
    #[command(flatten)]
    target: Target,
}

impl Owners {
    pub fn run(self) -> Result {
        let items: Vec<Owner> = match self.target.open()? {
            Subject::Remote(client, cluster) => client.list(&["clusters", &cluster, "owners"])?,
            Subject::Local(mut local) => {
                let judgement = local.judge()?;
                local.cluster()?.owners(&judgement, Sight::ALL).into_iter().map(Owner::from).collect()
            }
        };
        let owners = Page { items, next: None };
        self.target.output.done(&owners, |page| {
            let mut table = Table::new(["owner", ">replicas", ">needs", ">worst case"]);
            for Owner { name, replicas, min_available, worst_case } in &owners.items {
                let needs = min_available.map_or(*replicas, |least| least as usize);
                let tone = if *worst_case < needs { Tone::Doubtful } else { Tone::Good };
                let needs = min_available.map_or("-".into(), |least| least.to_string());
                table.row([name.into(), replicas.into(), needs.into(), tone.on(worst_case)]);
            }
            if owners.items.is_empty() {
                page.line("No workload names an owner.");
            }
            page.table(table);
        })
    }
}
