//! A table's rows as hosts and guests.

use super::{
    Table,
    columns::{Column, Role},
    row::{Counting, Place, Row},
    states::{self, Condition},
};
use crate::{
    formats::{
        Error,
        amount::{self, Convention, DecimalMark, evident_mark},
        notation, quoted, width,
    },
    model::{self, DEFAULT, limits},
    quantity::Amount,
    wire::{
        AntiAffinity, Expression, Labels, Name, Node, NodeState, Operator, Recovery, Resources, Term, Text, Workload,
    },
};

/// Where a row says that its host or guest is.
#[derive(Clone, Default)]
pub struct Site {
    pub cluster: Option<Name>,
    /// Such as its vCenter and datacenter, by their columns' headers.
    pub scope: model::Labels,
}

pub struct Host {
    pub node: Node,
    pub site: Site,
    pub used: model::Resources,
    /// The header of the column that says how much cpu its workloads must account for.
    pub tally: Option<model::Name>,
    pub place: Place,
}

#[derive(Clone)]
pub struct Guest {
    pub workload: Workload,
    pub count: u64,
    pub id: Option<Name>,
    pub flavor: Option<Name>,
    pub site: Site,
    pub is_cut_off: bool,
    pub place: Place,
}

pub struct Reader<'a> {
    table: &'a Table,
    pub columns: Vec<Column>,
    convention: Convention,
    /// The columns that call some hosts ready, and so leave those with an empty cell in doubt.
    full_states: Vec<usize>,
}

/// A cell that holds something, and its amount if its column holds amounts.
struct Cell<'r> {
    column: &'r Column,
    text: &'r str,
    amount: Amount,
}

impl<'a> Reader<'a> {
    pub fn new(table: &'a Table, columns: Vec<Column>, decimal: Option<DecimalMark>) -> Self {
        let cells = table.rows.iter().flat_map(|row| row.cells.iter().zip(&columns));
        let typed = cells.filter(|(cell, column)| column.role.measures().is_some() && !cell.is_number);
        let mut marks = typed.filter_map(|(cell, _)| evident_mark(&cell.text));
        let convention = match (decimal, marks.next()) {
            _ if table.platform.is_some() => Convention::WholeNumbers,
            (Some(mark), _) => Convention::Known(mark),
            (None, Some(mark)) if marks.all(|other| other == mark) => Convention::Known(mark),
            (None, _) => Convention::Unknown,
        };
        let is_full = |index: &usize| match columns[*index].role {
            // In `state`, which is the API's field, an empty cell is the API's default.
            Role::State(words) if words.needs_every_cell() && columns[*index].label != "state" => {
                table.column(*index).any(|(_, text)| words.read(text) == Some(Condition::InService))
            }
            _ => false,
        };
        Self { table, full_states: (0..columns.len()).filter(is_full).collect(), columns, convention }
    }

    pub fn has(&self, role: &Role) -> bool {
        self.columns.iter().any(|column| column.role == *role)
    }

    pub fn place(&self, row: &Row) -> Place {
        Place { origin: self.table.origin.clone(), row: row.number }
    }

    pub fn condition(&self, row: &Row) -> Result<Condition, Error> {
        let mut worst = Condition::InService;
        for (index, column) in self.columns.iter().enumerate() {
            let (Role::State(words), text) = (&column.role, row.text(index)) else { continue };
            if text.is_empty() && !self.full_states.contains(&index) {
                continue;
            }
            worst = worst.max(words.read(text).filter(|_| !text.is_empty()).ok_or_else(|| {
                let advice = format!("if the column is no state, give --label-column '{}'", column.header);
                self.fault(row, column, format!("{} is not one of: {}; {advice}", quoted(text), words.examples()))
            })?);
        }
        Ok(worst)
    }

    pub fn host(&self, row: &Row) -> Result<Host, Error> {
        let condition = self.condition(row)?;
        let (mut node, mut site, mut used, mut tally) =
            (Node::default(), Site::default(), model::Resources::new(), None);
        let (mut capacity, mut labels, mut has_two_threads) = (Resources::default(), Labels::default(), false);
        self.each_cell(row, condition != Condition::Down, |Cell { column, text, amount }| {
            match &column.role {
                Role::Name => node.name = text.parse()?,
                Role::Resource(name) => capacity.0.insert(name.clone(), amount),
                Role::Baseline(name) => node.baseline.get_or_insert_default().0.insert(name.clone(), amount),
                Role::UsedUnlessListed(name) => used.insert(name.clone(), amount),
                Role::Used(name) => {
                    used.insert(name.clone(), amount);
                    tally = tally.take().filter(|_| name != "cpu").or_else(|| Some(column.header.as_str().into()));
                }
                Role::HasTwoThreads => has_two_threads = states::is_yes(text),
                Role::Group => node.group = Some(text.parse()?),
                Role::Taints => node.taints = Some(notation::list(text, notation::taint)?),
                _ => describe(&mut labels, &mut site, column, text)?,
            }
            Ok(())
        })?;
        if has_two_threads {
            width::set_cpus(&mut labels, capacity.0.amount("cpu") * 2);
        }
        let has_state = self.columns.iter().any(|column| matches!(column.role, Role::State(_)));
        let state = match condition {
            Condition::InService => has_state.then_some(NodeState::Ready),
            Condition::Closed => Some(NodeState::Cordoned),
            _ => Some(NodeState::Offline),
        };
        let node = Node { capacity: Some(capacity), labels: Some(labels), state, ..node };
        Ok(Host { node, site, used, tally, place: self.place(row) })
    }

    pub fn guest(&self, row: &Row) -> Result<Guest, Error> {
        let (mut workload, mut site, mut count) = (self.blank_workload(), Site::default(), 1);
        let (mut resources, mut labels) = (Resources::default(), Labels::default());
        let (mut id, mut flavor, mut namespace, mut gpu_share, mut rules) = (None, None, None, None, ("", ""));
        self.each_cell(row, true, |Cell { column, text, amount }| {
            match &column.role {
                Role::Name => workload.name = text.parse()?,
                Role::Id => id = Some(text.parse::<Name>()?),
                Role::Namespace => namespace = Some(text),
                Role::Flavor => flavor = Some(text.parse()?),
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
                Role::RuleKinds => rules.0 = text,
                Role::RuleNames => rules.1 = text,
                Role::GpuShare => gpu_share = Some(Amount::from_milli(whole_number(text, 0, 1000)?.into())),
                Role::GpuModels => workload.node_affinity = Some(vec![gpu_models(text)?]),
                _ => describe(&mut labels, &mut site, column, text)?,
            }
            Ok(())
        })?;
        let place = self.place(row);
        if let Some(share) = gpu_share {
            resources.0.insert("gpu".into(), resources.0.amount("gpu").scaled(share));
        }
        if workload.name.is_empty() {
            workload.name = id.clone().ok_or_else(|| place.fault(format!("{} has no name", row.quoted())))?;
        }
        if let Some(namespace) = namespace {
            workload.name = format!("{namespace}/{}", workload.name).parse().map_err(|cause| place.fault(cause))?;
        }
        if self.has(&Role::RuleKinds) {
            workload.anti_affinity = Some(rules_apart(rules.0, rules.1).map_err(|cause| place.fault(cause))?);
        }
        // What a platform says of a guest's site is said by its host too.
        let labels = self.table.platform.is_none().then_some(labels);
        let workload = Workload { resources: Some(resources), labels, ..workload };
        Ok(Guest { workload, count, id, flavor, site, is_cut_off: false, place })
    }

    /// An empty cell means the default. If its field were left out, a server would keep the value that it had.
    fn blank_workload(&self) -> Workload {
        Workload {
            queue: self.has(&Role::Queue).then_some(Name(DEFAULT)),
            recovery: self.has(&Role::Recovery).then_some(Recovery::Restart),
            node_selector: self.has(&Role::NodeSelector).then(Labels::default),
            tolerations: self.has(&Role::Tolerations).then(Vec::new),
            anti_affinity: self.has(&Role::AntiAffinity).then(Vec::new),
            ..Workload::default()
        }
    }

    fn fault(&self, row: &Row, column: &Column, cause: String) -> Error {
        self.table.origin.fault(row.number, format!("column {}: {cause}", column.header))
    }

    fn each_cell<'r>(
        &'r self,
        row: &'r Row,
        needs_size: bool,
        mut take: impl FnMut(Cell<'r>) -> Result<(), String>,
    ) -> Result<(), Error> {
        for (index, column) in self.columns.iter().enumerate() {
            let fault = |cause: String| self.fault(row, column, cause);
            let Some(cell) = row.cells.get(index).filter(|cell| !cell.text.is_empty()) else {
                let is_cut_short = index >= row.cells.len() && self.table.origin.counting == Counting::Lines;
                let lack = match &column.role {
                    Role::Name if !self.has(&Role::Id) => "has no name".into(),
                    Role::Resource(_) if is_cut_short => "ends before it".into(),
                    Role::Resource(name) if needs_size && (name == "cpu" || name == "memory") => {
                        format!("has no {name}; fill it in, with 0 if there is none")
                    }
                    _ => continue,
                };
                return Err(fault(format!("the row {} {lack}", row.quoted())));
            };
            let convention = if cell.is_number { Convention::Known(DecimalMark::Point) } else { self.convention };
            let amount = column.role.measures().map(|name| amount::read(&cell.text, name, convention, column.unit));
            let amount = amount.transpose().map_err(fault)?.unwrap_or_default();
            take(Cell { column, text: &cell.text, amount }).map_err(fault)?;
        }
        Ok(())
    }
}

/// The roles that hosts and guests share.
fn describe(labels: &mut Labels, site: &mut Site, column: &Column, text: &str) -> Result<(), String> {
    match &column.role {
        Role::Label(key) => labels.0.insert(key.clone(), text.parse::<Text>()?.0),
        Role::Labels => {
            notation::list(text, notation::pair)?.into_iter().for_each(|(key, value)| labels.0.insert(key.0, value.0));
        }
        Role::Cluster => {
            site.cluster = Some(text.parse()?);
            labels.0.insert(column.label.clone(), text.into());
        }
        Role::Scope => {
            site.scope.insert(column.label.clone(), text.parse::<Name>()?.0);
            labels.0.insert(column.label.clone(), text.into());
        }
        _ => {}
    }
    Ok(())
}

fn whole_number(text: &str, least: u64, most: u64) -> Result<u64, String> {
    let milli = amount::read(text, "count", Convention::WholeNumbers, None)?.milli();
    let number = u64::try_from(milli / 1000).ok().filter(|number| milli % 1000 == 0 && (least..=most).contains(number));
    number.ok_or_else(|| format!("{} is not a whole number from {least} to {most}", quoted(text)))
}

/// If kinds and names cannot be paired, and one rule keeps guests apart, all are taken to.
fn rules_apart(kinds: &str, names: &str) -> Result<Vec<AntiAffinity>, String> {
    let kinds = notation::list(kinds, |kind| Ok(kind.to_lowercase().contains("anti")))?;
    let names = notation::list(names, str::parse::<Name>)?;
    let is_paired = kinds.len() == names.len();
    let apart =
        names.into_iter().enumerate().filter(|(at, _)| if is_paired { kinds[*at] } else { kinds.contains(&true) });
    Ok(apart.map(|(_, key)| AntiAffinity { key, topology_key: None }).collect())
}

fn gpu_models(text: &str) -> Result<Term, String> {
    let values = Some(notation::list(text, str::parse)?);
    Ok(Term { match_expressions: Some(vec![Expression { key: Text("model".into()), operator: Operator::In, values }]) })
}
