//! The hosts and guests of all tables, before they are joined.

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    Table, TableOptions,
    columns::{self, Column, Role, Subject},
    doubts,
    platforms::Platform,
    row::{Place, Row, key},
    rows::{Guest, Host, Reader},
    states::Condition,
    totals,
};
use crate::{
    formats::{Error, name_a_few, quoted},
    model::{self, limits},
    wire::{Name, Recovery, Resources, WorkloadRequest},
};

#[derive(Default)]
pub struct Listing {
    pub(super) hosts: Vec<Listed<Host>>,
    /// Each has its `node`, and after [`Self::copy_counted`] stands for one workload.
    pub(super) guests: Vec<Listed<Guest>>,
    pub(super) flavors: HashMap<Name, Resources>,
    /// Even one with no rows says that nothing else runs.
    pub(super) has_guest_table: bool,
    /// The errors to give should a host of this name have no guests.
    pub(super) likely_totals: Vec<(Name, Error)>,
    /// The error to give should the hosts have memory.
    pub(super) missing_memory: Option<Error>,
    /// Of the workloads that the rows read so far stand for.
    count: usize,
    weight: usize,
    stopped: usize,
    templates: usize,
    totals: Vec<String>,
}

pub(super) struct Listed<T> {
    pub value: T,
    pub platform: Option<&'static Platform>,
}

impl Listing {
    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && !self.has_guest_table
    }

    pub fn add(&mut self, tables: Vec<Table>, options: &TableOptions) -> Result<(), Error> {
        tables.into_iter().try_for_each(|table| self.add_table(table, options))
    }

    fn add_table(&mut self, mut table: Table, options: &TableOptions) -> Result<(), Error> {
        if table.is_plain() {
            let subject = columns::subject(&table.headings);
            let columns = columns::of_plain_table(&table, subject, options)?;
            self.drop_totals(&mut table, &columns);
            doubts::check(&table, &columns, subject, options)?;
            if subject == Subject::Workloads {
                self.missing_memory =
                    self.missing_memory.take().or_else(|| doubts::of_missing_memory(&table, &columns));
            } else if table.rows.is_empty() {
                return Err(table.header_fault("there are no rows under this header"));
            }
            let reader = Reader::new(&table, columns, options.decimal);
            return self.add_rows(&table, &reader, subject, table.rows.iter().collect());
        }
        for layout in table.layouts.clone() {
            let columns = columns::of_layout(&table, layout, options)?;
            if layout.selects_by.is_empty() {
                self.drop_totals(&mut table, &columns);
            }
            let position = |wanted| table.headings.iter().position(|heading| heading.key == wanted);
            let deciding = Vec::from_iter(layout.selects_by.split_whitespace().map(position));
            let keys = |row: &Row| Vec::from_iter(deciding.iter().map(|at| key(at.map_or("", |at| row.text(at)))));
            let rows = table.rows.iter().filter(|row| (layout.selects)(&keys(row)) && !totals::is_total(row, &columns));
            let rows = rows.collect();
            self.add_rows(&table, &Reader::new(&table, columns, options.decimal), layout.subject, rows)?;
        }
        Ok(())
    }

    /// Reads plain tables of workloads to place. Where they run now, and whether they do, is ignored.
    pub fn requests(mut tables: Vec<Table>, options: &TableOptions) -> Result<Vec<WorkloadRequest>, Error> {
        // A file may describe a whole cluster, and then its hosts are not to be placed.
        let is_of_workloads = |table: &Table| columns::subject(&table.headings) == Subject::Workloads;
        if tables.iter().any(is_of_workloads) {
            tables.retain(is_of_workloads);
        }
        let mut requests = Vec::new();
        for mut table in tables {
            let columns = columns::of_plain_table(&table, Subject::Workloads, options)?;
            Self::default().drop_totals(&mut table, &columns);
            doubts::check(&table, &columns, Subject::Workloads, options)?;
            let reader = Reader::new(&table, columns, options.decimal);
            for row in &table.rows {
                let guest = reader.guest(row)?;
                requests.push(WorkloadRequest::like(guest.workload, guest.count));
            }
        }
        Ok(requests)
    }

    /// What was left out.
    pub fn notes(&self) -> Vec<String> {
        let counted = [(self.stopped, "stopped guest"), (self.templates, "template")].into_iter();
        let idle = counted.filter(|(count, _)| *count > 0);
        let idle =
            idle.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" })).join(" and ");
        let idle = (!idle.is_empty()).then(|| format!("No room is kept for {idle}."));
        let totals = (!self.totals.is_empty()).then(|| format!("Left out as totals: {}.", name_a_few(&self.totals)));
        idle.into_iter().chain(totals).collect()
    }

    fn drop_totals(&mut self, table: &mut Table, columns: &[Column]) {
        for row in table.rows.extract_if(.., |row| totals::is_total(row, columns)) {
            self.totals.push(format!("{} {} of {}", table.origin.counting, row.number, table.origin.file));
        }
    }

    fn add_rows(&mut self, table: &Table, reader: &Reader, subject: Subject, rows: Vec<&Row>) -> Result<(), Error> {
        match subject {
            Subject::Nodes => self.add_hosts(table, reader, &rows),
            Subject::Workloads => self.add_guests(table, reader, &rows),
            Subject::Flavors => rows.iter().try_for_each(|row| {
                let Host { node, place, .. } = reader.host(row)?;
                let size = node.capacity.unwrap_or_default();
                match self.flavors.insert(node.name.clone(), size.clone()) {
                    Some(other) if other != size => {
                        Err(place.fault(format!("flavor {} has two sizes", quoted(&node.name))))
                    }
                    _ => Ok(()),
                }
            }),
        }
    }

    fn add_hosts(&mut self, table: &Table, reader: &Reader, rows: &[&Row]) -> Result<(), Error> {
        let mut hosts = rows.iter().map(|row| reader.host(row)).collect::<Result<Vec<_>, _>>()?;
        let none = model::Resources::new();
        let sizes =
            hosts.iter().map(|host| (&*host.node.name, host.node.capacity.as_ref().map_or(&none, |size| &size.0)));
        for (host, _) in hosts.iter().zip(totals::sums_of_others(&Vec::from_iter(sizes))).filter(|(_, is_sum)| *is_sum)
        {
            let advice = "if it is a total, delete the row or call it Total; if it is a host, give it a number";
            let cause = format!("{} is as large as the other rows together; {advice}", quoted(&host.node.name));
            self.likely_totals.push((host.node.name.clone(), host.place.fault(cause)));
        }
        let has_clusters = hosts.iter().any(|host| host.site.cluster.is_some());
        for host in &mut hosts {
            match table.platform {
                Some(platform) if platform.is_one_cluster => {
                    host.site.scope.insert("file".into(), (&table.origin.file).into())
                }
                // vCenter has hosts outside any cluster, and nothing restarts their guests elsewhere.
                Some(_) if reader.has(&Role::Cluster) => {
                    host.site.cluster.get_or_insert_with(|| host.node.name.clone());
                }
                _ => {}
            }
            if has_clusters && host.site.cluster.is_none() {
                let advice = "fill it in on every row, with a name of its own if it stands alone";
                return Err(host
                    .place
                    .fault(format!("column cluster: {} has none; {advice}", quoted(&host.node.name))));
            }
        }
        self.hosts.extend(hosts.into_iter().map(|value| Listed { value, platform: table.platform }));
        Ok(())
    }

    fn add_guests(&mut self, table: &Table, reader: &Reader, rows: &[&Row]) -> Result<(), Error> {
        self.has_guest_table = true;
        let Some(node_column) = reader.columns.iter().find(|column| column.role == Role::Node) else {
            let advice = "it needs a column of their names and one of their nodes, such as `name` and `host`; \
                          --rename-column says which they are, and `replay` places workloads that have no node";
            return Err(table.header_fault(format!("this is a table of workloads, and {advice}")));
        };
        let first = self.guests.len();
        for row in rows {
            match reader.condition(row)? {
                Condition::Template => self.templates += 1,
                Condition::Stopped => self.stopped += 1,
                condition => {
                    let guest = Guest { is_cut_off: condition == Condition::Down, ..reader.guest(row)? };
                    if guest.workload.node.is_none() {
                        let (header, name) = (&node_column.header, quoted(&guest.workload.name));
                        let advice = "fill it in, or delete the row if it does not run";
                        return Err(guest.place.fault(format!("column {header}: {name} has no node; {advice}")));
                    }
                    self.weigh(row, reader, guest.count as usize, &guest.place)?;
                    check_secondary(&guest)?;
                    self.guests.push(Listed { value: guest, platform: table.platform });
                }
            }
        }
        if table.platform.is_some() { tell_namesakes_apart(&mut self.guests[first..]) } else { Ok(()) }
    }

    /// Before any row is copied: a few bytes of `count` can stand for gigabytes.
    fn weigh(&mut self, row: &Row, reader: &Reader, count: usize, place: &Place) -> Result<(), Error> {
        let read = row.cells.iter().zip(&reader.columns).map(|(cell, column)| match column.role {
            Role::Ignored => 0,
            Role::Label(_) => cell.text.len() + 64,
            // Two letters of a list can make a label or a rule.
            _ => cell.text.len() + 64 * cell.text.split([',', ';', '|']).count(),
        });
        self.weight += count * read.sum::<usize>();
        self.count += count;
        if self.count <= limits::WORKLOADS_PER_CLUSTER && self.weight <= limits::CLUSTER_WEIGHT {
            return Ok(());
        }
        let (most, mib) = (limits::WORKLOADS_PER_CLUSTER, limits::CLUSTER_WEIGHT >> 20);
        Err(place.fault(format!(
            "a cluster holds at most {most} workloads with {mib} MiB of labels and rules; check the counts"
        )))
    }

    /// Replaces each guest by the workloads that its count stands for, once all tables have been weighed.
    pub(super) fn copy_counted(&mut self) -> Result<(), Error> {
        let Some(first) = self.guests.iter().position(|guest| guest.value.count != 1) else { return Ok(()) };
        let rows = self.guests.split_off(first);
        self.guests.reserve(self.count - self.guests.len());
        for Listed { value: guest, platform } in rows {
            for number in 0..guest.count {
                let mut value = guest.clone();
                if guest.count > 1 {
                    let name = format!("{}-{number}", guest.workload.name);
                    value.workload.name = name.parse().map_err(|cause| guest.place.fault(cause))?;
                }
                self.guests.push(Listed { value, platform });
            }
        }
        Ok(())
    }
}

fn check_secondary(Guest { workload, place, .. }: &Guest) -> Result<(), Error> {
    let has_secondary = workload.failover_node.is_some() && workload.failover_node != workload.node;
    if workload.recovery == Some(Recovery::Mirrored) && !has_secondary {
        let name = &workload.name;
        return Err(place.fault(format!("{name} is mirrored, so its failoverNode column must name another node")));
    }
    Ok(())
}

/// Platforms let guests share a name.
fn tell_namesakes_apart(guests: &mut [Listed<Guest>]) -> Result<(), Error> {
    let counts = guests.iter().map(|guest| guest.value.workload.name.clone()).counts();
    for Listed { value: Guest { workload, id, place, .. }, .. } in guests {
        if counts[&workload.name] > 1 {
            let id =
                id.as_ref().map_or_else(|| format!("{} {}", place.origin.counting, place.row), ToString::to_string);
            workload.name = format!("{} ({id})", workload.name).parse().map_err(|cause| place.fault(cause))?;
        }
    }
    Ok(())
}
