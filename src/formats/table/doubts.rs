//! Columns of a plain table that were not understood, and that could change a verdict if they were.

use foldhash::HashMap;

use super::{
    Table, TableOptions,
    columns::{Column, Role, Subject},
    heading::Heading,
    row::{Row, is_among, key, words},
    states::{self, Condition},
};
use crate::formats::{Error, amount, notation::may_be_extended_resource, quoted};

/// Each resource, with the words that suggest it, and the parts of words that do.
const RESOURCE_HINTS: [(&str, &str, &str); 4] = [
    ("gpu", "", "gpu"),
    ("disk", "hdd ssd", "disk storage festplatte disque disco диск 磁盘 ディスク"),
    (
        "memory",
        "mem ram vram maxmem minne muisti hukommelse",
        "memory speicher mémoire memoire memoria memória geheugen pamięć память озу 内存 記憶體 メモリ 메모리",
    ),
    (
        "cpu",
        "core cores vcores threads sockets kerne cœurs coeurs núcleos nucleos",
        "cpu processor prozessor processeur procesador процессор ядра ядер 核 コア 코어",
    ),
];
/// A column with one of these describes a resource, and is not its size.
const DESCRIPTIONS: &str =
    "model type family generation gen vendor speed usage util utilization utilisation percent pct ready";
/// One with one of these says that the size in another column is not the whole story.
const CORRECTIONS: &str = "reserved reserve overhead usable allocatable maxmem maxcpu";
const STATE_WORDS: &str = "state status health condition maintenance power powered active up down ready available \
                           availability connected disabled decommissioned retired lifecycle zustand wartung état etat statut \
                           estado stato toestand tila stan stav durum статус состояние 状态 狀態 状態 ステータス 상태";
/// Wherever a host's row has one of these, it may be saying that the host takes no guests.
const OUT_OF_SERVICE: &str = "offline down maintenance decommissioned decommissioning decom retired failed faulty broken \
                              defective dead disconnected unreachable draining drained cordoned rma wartung defekt ausgefallen \
                              panne mantenimiento manutenzione manutenção onderhoud";
const CLUSTER_WORDS: &str = "cluster clusters clúster klaster klynge kluster grappe pool farm aggregate cell parent vcenter \
                             кластер 集群 群集 叢集 クラスタ クラスター 클러스터";
/// Clusters of one name in two of these are either one that is stretched, or two.
const SITE_KEYS: &str = "datacenter datacentre dc";
const MOST_SHOWN: usize = 4;

/// Names all of a table's doubts at once, so that one more run settles them.
pub fn check(table: &Table, columns: &[Column], subject: Subject, options: &TableOptions) -> Result<(), Error> {
    let doubts =
        unread(table, columns).filter(|index| !options.is_domain(&table.headings[*index])).filter_map(|index| {
            let suspect = Suspect { table, columns, subject, index, heading: &table.headings[index] };
            let doubt = suspect.as_resource().or_else(|| suspect.as_state()).or_else(|| suspect.as_cluster())?;
            Some(match suspect.heading.typed.as_str() {
                "" => format!("column {} has no header, and {}: give it one", index + 1, doubt.cause),
                header => format!(
                    "column {} {}: give --rename-column '{header}={}' if so, or else --label-column '{header}'",
                    quoted(header),
                    doubt.cause,
                    doubt.meaning
                ),
            })
        });
    let doubts = Vec::from_iter(doubts.take(MOST_SHOWN));
    if doubts.is_empty() { Ok(()) } else { Err(table.header_fault(doubts.join("; "))) }
}

/// What to say of a table of workloads that has no memory, should the hosts have some.
pub fn of_missing_memory(table: &Table, columns: &[Column]) -> Option<Error> {
    let is_numbers = |index: &usize| table.column(*index).any(|(_, text)| amount::is_amount(text));
    let index = unread(table, columns).find(is_numbers).filter(|_| !has_resource(columns, "memory"))?;
    let header = &columns[index].header;
    Some(table.header_fault(format!(
        "the nodes have memory and these workloads have none; if column {} is their memory, give \
         --rename-column '{header}=memory', or else --label-column '{header}'",
        quoted(header)
    )))
}

/// Whether a row that is no header may have been meant as one.
pub fn may_be_header(row: &Row) -> bool {
    let is_short = |text: &str| text.split_whitespace().count() <= 4;
    let names_resource = |text| is_short(text) && hinted_resource(text).is_some_and(|resource| resource != "disk");
    row.filled().count() > 2 && !row.has_numbers() && row.filled().any(names_resource)
}

/// The columns that neither their header nor a flag accounts for.
fn unread(table: &Table, columns: &[Column]) -> impl Iterator<Item = usize> {
    let is_label = |index: usize| matches!(columns[index].role, Role::Label(_) | Role::Ignored);
    (0..columns.len()).filter(move |index| is_label(*index) && table.headings[*index].forced.is_none())
}

fn has_resource(columns: &[Column], name: &str) -> bool {
    columns.iter().any(|column| column.role == Role::Resource(name.into()))
}

fn has_word(text: &str, list: &str) -> bool {
    words(text).iter().any(|word| is_among(word, list))
}

fn hinted_resource(header: &str) -> Option<&'static str> {
    let key = key(header);
    let hints = |words, parts: &str| has_word(header, words) || parts.split_whitespace().any(|part| key.contains(part));
    RESOURCE_HINTS.iter().find(|(_, words, parts)| hints(words, parts)).map(|(resource, ..)| *resource)
}

struct Doubt {
    cause: String,
    /// The header that would have it understood.
    meaning: String,
}

struct Suspect<'a> {
    table: &'a Table,
    columns: &'a [Column],
    subject: Subject,
    index: usize,
    heading: &'a Heading,
}

impl Suspect<'_> {
    fn find(&self, test: impl Fn(&str) -> bool) -> Option<String> {
        let (row, text) = self.table.column(self.index).find(|(_, text)| test(text))?;
        Some(format!("{} in {} {row}", quoted(text), self.table.origin.counting))
    }

    /// Kubernetes' labels name pools and states that are no concern of a failover.
    fn is_called(&self, list: &str) -> bool {
        !self.heading.text.contains('/') && has_word(&self.heading.typed, list)
    }

    fn as_resource(&self) -> Option<Doubt> {
        let (heading, is_of_nodes) = (self.heading, self.subject == Subject::Nodes);
        let sample = self.find(amount::is_amount)?;
        if heading.text.contains('/') && !heading.text.contains(' ') {
            let odd = self.find(|text| !amount::is_amount(text)).filter(|_| may_be_extended_resource(&heading.text))?;
            let cause = format!("may be a resource, but {odd} is not an amount; correct that and");
            return Some(Doubt { cause, meaning: heading.text.clone() });
        }
        if heading.key.contains('%') || self.is_called(DESCRIPTIONS) {
            return None;
        }
        let is_in_bytes = heading.unit.is_some_and(amount::Unit::is_of_bytes) || self.find(amount::is_size).is_some();
        let resource = hinted_resource(&heading.typed).or(is_in_bytes.then_some("memory"))?;
        let meaning = match has_resource(self.columns, resource) {
            false => resource.into(),
            true if !self.is_called(CORRECTIONS) => return None,
            true if is_of_nodes && self.is_called("reserved reserve overhead") => format!("baseline_{resource}"),
            true => resource.into(),
        };
        Some(Doubt { cause: format!("({sample}) may be {}", meaning.replace("baseline_", "reserved ")), meaning })
    }

    fn as_state(&self) -> Option<Doubt> {
        let sample = match self.subject {
            // To count a stopped guest is to err on the safe side, so only a plain case is a doubt.
            Subject::Workloads if is_among(&self.heading.key, STATE_WORDS) => self.differing(None),
            Subject::Workloads => None,
            _ => {
                let is_out = |text: &str| {
                    let is_state = states::HOST.read(text).is_some_and(|state| state != Condition::InService);
                    has_word(text, OUT_OF_SERVICE) || is_state && !is_among(&key(text), "off disabled")
                };
                let is_named = self.is_called(STATE_WORDS) || self.is_called(OUT_OF_SERVICE);
                self.find(is_out).or_else(|| self.differing(None).filter(|_| is_named))
            }
        };
        Some(Doubt { cause: format!("({}) may say what is out of service", sample?), meaning: "status".into() })
    }

    fn as_cluster(&self) -> Option<Doubt> {
        let cluster = self.columns.iter().position(|column| column.role == Role::Cluster);
        let is_site = cluster.is_some() && is_among(&self.heading.key, SITE_KEYS);
        let is_named =
            self.is_called(CLUSTER_WORDS) || is_among(&self.heading.key, "vcenter hagroup failovergroup hostgroup");
        let sample = self.differing(cluster).filter(|_| self.subject == Subject::Nodes && (is_named || is_site))?;
        let meaning = if cluster.is_some() { "group" } else { "cluster" };
        Some(Doubt {
            cause: format!("({sample}) may set hosts apart, with no failover between them"),
            meaning: meaning.into(),
        })
    }

    /// A cell that is unlike the first of those that have the same value in column `within`.
    fn differing(&self, within: Option<usize>) -> Option<String> {
        let mut firsts = HashMap::default();
        let row = self.table.rows.iter().find(|row| {
            let own = row.text(self.index).to_lowercase();
            *firsts.entry(within.map(|column| row.text(column).to_lowercase())).or_insert_with(|| own.clone()) != own
        })?;
        Some(format!("{} in {} {}", quoted(row.text(self.index)), self.table.origin.counting, row.number))
    }
}
