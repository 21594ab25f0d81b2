use clap::Args;

use super::{
    Result,
    args::{Scope, ServerFlags},
    terminal::{Output, Table},
};
use crate::{
    model::DEFAULT,
    wire::{Name, Timestamp, UsageStatement},
};

/// Show what each queue held over a period, in resource-seconds, to bill from
///
/// Totals are kept by the minute for 2 hours, by the hour for 3 days, and by the day (UTC) for 400 days. Each end of the
/// period goes back to the last such moment, and every row gives the ends that it is for.
#[derive(Args)]
#[command(after_help = "Example:\n  plimsoll usage --from 2026-03-01 --to 2026-04-01 -o csv > march.csv")]
pub struct Usage {
    /// A date, which is its start in UTC, or an RFC 3339 time [default: the beginning]
    #[arg(long, value_parser = moment)]
    from: Option<String>,
    /// The same [default: now]
    #[arg(long, value_parser = moment)]
    to: Option<String>,
    /// The pool [default: the only pool, or `default`]
    #[arg(long)]
    pool: Option<Name>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

fn moment(text: &str) -> std::result::Result<String, String> {
    let time = text.parse::<chrono::NaiveDate>().map_or_else(|_| text.to_owned(), |day| format!("{day}T00:00:00Z"));
    time.parse::<Timestamp>().map(|_| time)
}

impl Usage {
    pub fn run(self) -> Result {
        let client = self.server.connect()?;
        let pool = Scope { cluster: None, pool: self.pool }.or_only_pool(&client).pool.unwrap_or(Name(DEFAULT));
        let reply: UsageStatement =
            client.query(&["pools", &pool, "usage"], &[("from", self.from), ("to", self.to)])?;
        self.output.done(&reply, |page| {
            let mut table = Table::new(["queue", "parent", "resource", ">resource-seconds", "from", "to"]);
            for queue in &reply.queues {
                for (resource, held) in queue.resource_seconds.0.iter() {
                    let exact = format!("{}.{:03}", held.milli() / 1000, held.milli() % 1000);
                    let (parent, [from, to]) =
                        (queue.parent.as_deref().unwrap_or(""), [reply.from, reply.to].map(|it| it.to_string()));
                    table.row([&*queue.name, parent, resource, &exact, &from, &to].map(Into::into));
                }
            }
            page.table(table);
        })
    }
}
