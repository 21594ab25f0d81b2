//! A table's rows as nodes and workloads.

use foldhash::HashSet;

use super::{
    Row, Table,
    columns::{Column, Role},
};
use crate::{
    formats::{
        Error, Source,
        amount::{Convention, Typed, evident_mark},
        notation, quoted,
    },
    model::{DEFAULT, limits},
    quantity::Amount,
    wire::{Expression, Labels, Name, Node, Operator, Recovery, Resources, Term, Text, Workload},
};

pub(super) struct Reader<'a, 'w> {
    source: &'a Source,
    columns: Vec<Column>,
    convention: Convention,
    warnings: &'w mut Vec<String>,
    /// A column is warned about once.
    doubted: HashSet<usize>,
}

/// A cell that holds something, and its amount if its column holds amounts.
struct Cell<'r> {
    role: &'r Role,
    text: &'r str,
    amount: Amount,
}

impl<'a, 'w> Reader<'a, 'w> {
    pub fn new(table: &Table<'a>, columns: Vec<Column>, warnings: &'w mut Vec<String>) -> Self {
        let cells = table.rows.iter().flat_map(|row| row.cells.iter().zip(&columns));
        let mut marks = cells.filter(|(_, column)| column.holds_amounts()).filter_map(|(cell, _)| evident_mark(cell));
        let convention = match (table.options.decimal, marks.next()) {
            (Some(mark), _) => Convention::Known(mark),
            (None, Some(mark)) if marks.all(|other| other == mark) => Convention::Known(mark),
            (None, None) if table.separator != b';' => Convention::LikelyPoint,
            (None, _) => Convention::Unknown,
        };
        Self { source: table.source, columns, convention, warnings, doubted: HashSet::default() }
    }

    pub fn node(&mut self, row: &Row) -> Result<Node, Error> {
        let mut node = Node::default();
        let (mut capacity, mut labels) = (Resources::default(), Labels::default());
        self.each_cell(row, |Cell { role, text, amount }| {
            match role {
                Role::Name => node.name = text.parse()?,
                Role::Resource(name) => capacity.0.insert(name.clone(), amount),
                Role::Baseline(name) => node.baseline.get_or_insert_default().0.insert(name.clone(), amount),
                Role::Group => node.group = Some(text.parse()?),
                Role::State => node.state = Some(text.parse()?),
                Role::Taints => node.taints = Some(notation::list(text, notation::taint)?),
                other => add_labels(&mut labels, other, text)?,
            }
            Ok(())
        })?;
        Ok(Node { capacity: Some(capacity), labels: Some(labels), ..node })
    }

    /// Also returns how many of it there are.
    pub fn workload(&mut self, row: &Row) -> Result<(Workload, u64), Error> {
        let (mut workload, mut count, mut gpu_share) = (self.blank_workload(), 1, None);
        let (mut resources, mut labels) = (Resources::default(), Labels::default());
        self.each_cell(row, |Cell { role, text, amount }| {
            match role {
                Role::Name => workload.name = text.parse()?,
                Role::Resource(name) => resources.0.insert(name.clone(), amount),
                Role::Node => workload.node = Some(text.parse()?),
                Role::Count => count = whole_number(text, 1, limits::GANG_SIZE as u64)?,
                Role::Queue => workload.queue = Some(text.parse()?),
                Role::Recovery => workload.recovery = Some(text.parse()?),
                Role::FailoverNode => workload.failover_node = Some(text.parse()?),
                Role::Replicated => workload.replicated = Some(notation::list(text, str::parse)?),
                Role::NodeSelector => {
                    workload.node_selector = Some(notation::labels(notation::list(text, notation::pair)?)?);
                }
                Role::Tolerations => workload.tolerations = Some(notation::list(text, notation::toleration)?),
                Role::AntiAffinity => workload.anti_affinity = Some(notation::list(text, notation::anti_affinity)?),
                Role::GpuShare => gpu_share = Some(Amount::from_milli(whole_number(text, 0, 1000)?.into())),
                Role::GpuModels => workload.node_affinity = Some(vec![gpu_models(text)?]),
                other => add_labels(&mut labels, other, text)?,
            }
            Ok(())
        })?;
        if let Some(share) = gpu_share {
            resources.0.insert("gpu".into(), resources.0.amount("gpu").scaled(share));
        }
        Ok((Workload { resources: Some(resources), labels: Some(labels), ..workload }, count))
    }

    /// An empty cell means the default. If its field were left out, a server would keep the value that it had.
    fn blank_workload(&self) -> Workload {
        let has = |role: Role| self.columns.iter().any(|column| column.role == role);
        Workload {
            queue: has(Role::Queue).then_some(Name(DEFAULT)),
            recovery: has(Role::Recovery).then_some(Recovery::Restart),
            node_selector: has(Role::NodeSelector).then(Labels::default),
            tolerations: has(Role::Tolerations).then(Vec::new),
            anti_affinity: has(Role::AntiAffinity).then(Vec::new),
            ..Workload::default()
        }
    }

    fn each_cell(&mut self, row: &Row, mut take: impl FnMut(Cell) -> Result<(), String>) -> Result<(), Error> {
        if let Some(extra) = row.cells.iter().skip(self.columns.len()).find(|cell| !cell.is_empty()) {
            let cause =
                format!("{} is beyond the last column; quote any value that holds the separator", quoted(extra));
            return Err(self.source.fault(row.line, cause));
        }
        for (index, column) in self.columns.iter().enumerate() {
            let fault = |cause: String| self.source.fault(row.line, format!("column {}: {cause}", column.header));
            let whole_row = || self.source.excerpt(row.line, 0);
            let (mut amount, mut doubt) = (Amount::ZERO, None);
            let text = row.cells.get(index).map(String::as_str);
            match (&column.role, text) {
                (Role::Name, None | Some("")) => return Err(fault(format!("the row {} has no name", whole_row()))),
                (Role::Resource(_), None) => return Err(fault(format!("the row {} ends before it", whole_row()))),
                (Role::Resource(name), Some("")) if name == "cpu" || name == "memory" => {
                    doubt = Some("an empty cell counts as zero".into());
                }
                (Role::Resource(name) | Role::Baseline(name), Some(text)) if !text.is_empty() => {
                    let typed = Typed::read(text, self.convention, column.unit).map_err(fault)?;
                    let advice = |doubt| format!("{doubt} --unit {name}=Gi gives the column a unit");
                    (amount, doubt) = (typed.amount, typed.doubt(name, text).map(advice));
                }
                _ => {}
            }
            if let Some(doubt) = doubt.filter(|_| self.doubted.insert(index)) {
                self.warnings
                    .push(self.source.fault(row.line, format!("column {}: {doubt}", column.header)).to_string());
            }
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                take(Cell { role: &column.role, text, amount }).map_err(fault)?;
            }
        }
        Ok(())
    }
}

fn add_labels(labels: &mut Labels, role: &Role, text: &str) -> Result<(), String> {
    let pairs = match role {
        Role::Label(key) => vec![(key.into(), text.parse::<Text>()?)],
        Role::Labels => notation::list(text, notation::pair)?,
        _ => Vec::new(),
    };
    pairs.into_iter().for_each(|(key, value)| labels.0.insert(key.0, value.0));
    Ok(())
}

fn whole_number(text: &str, least: u64, most: u64) -> Result<u64, String> {
    let milli = Typed::read(text, Convention::Unknown, None)?.amount.milli();
    let number = u64::try_from(milli / 1000).ok().filter(|number| milli % 1000 == 0 && (least..=most).contains(number));
    number.ok_or_else(|| format!("{} is not a whole number from {least} to {most}", quoted(text)))
}

fn gpu_models(text: &str) -> Result<Term, String> {
    let values = Some(notation::list(text, str::parse)?);
    Ok(Term { match_expressions: Some(vec![Expression { key: Text("model".into()), operator: Operator::In, values }]) })
}
