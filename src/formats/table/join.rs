//! Puts guests on their hosts, and hosts in their clusters.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    listing::{Listed, Listing},
    platforms::Platform,
    row::{Counting, Origin, Place},
    rows::{Guest, Host, Site},
};
use crate::{
    formats::{Error, name_a_few, quoted},
    model::{self, DEFAULT},
    wire::{Name, Node, NodeState, Resources},
};

pub struct Joined {
    /// Empty if it is the only one and no column names it.
    pub name: Name,
    pub nodes: Vec<Node>,
    pub platform: Option<&'static Platform>,
}

/// Hosts by the first part of their name, since one list has `cmp1` where another has `CMP1.example.com`.
struct Directory(HashMap<String, Vec<usize>>);

impl Listing {
    /// `reported` are the nodes of other files, called `files`, which the tables add to.
    pub fn join(mut self, reported: Vec<Node>, files: &str) -> Result<Vec<Joined>, Error> {
        let place = Place { origin: Origin::new(files, None, Counting::Lines), row: 0 };
        let reported = reported.into_iter().map(|node| {
            let (site, used) = (Site::default(), model::Resources::new());
            Listed { value: Host { node, site, used, tally: None, place: place.clone() }, platform: None }
        });
        let are_all_listed = reported.len() == 0;
        self.hosts.splice(0..0, reported);
        self.copy_counted()?;
        let directory = Directory::of(&self.hosts)?;
        self.refuse_guests_as_hosts(&directory)?;
        self.size_guests()?;
        if are_all_listed {
            self.refuse_unshared_resources()?;
        }
        let homes = self.guests.iter().map(|guest| directory.home(&self.hosts, &guest.value));
        let homes = homes.collect::<Result<Vec<_>, _>>()?;
        let occupied: HashSet<_> = homes.iter().map(|home| &self.hosts[*home].value.node.name).collect();
        if let Some((_, error)) = self.likely_totals.iter().find(|(name, _)| !occupied.contains(name)) {
            return Err(error.clone());
        }
        self.learn_clusters(&homes)?;
        let clusters = self.clusters()?;
        self.house_guests(&homes, &clusters, &directory)?;
        let mut joined = BTreeMap::<Name, Joined>::new();
        for (Listed { value: mut host, platform }, name) in self.hosts.into_iter().zip(clusters) {
            settle_use(&mut host, self.has_guest_table)?;
            let cluster = joined.entry(name.clone()).or_insert(Joined { name, nodes: Vec::new(), platform });
            cluster.platform = cluster.platform.or(platform);
            cluster.nodes.push(host.node);
        }
        Ok(joined.into_values().collect())
    }

    /// A table of guests whose column of hosts has an unknown header would pass for a table of spare hosts.
    fn refuse_guests_as_hosts(&self, directory: &Directory) -> Result<(), Error> {
        for Listed { value: host, .. } in
            self.hosts.iter().filter(|host| host.platform.is_none() && host.value.place.row > 0)
        {
            for (header, value) in host.node.labels.iter().flat_map(|labels| labels.0.iter()) {
                let is_of_another_table = |other: &Host| !std::rc::Rc::ptr_eq(&other.place.origin, &host.place.origin);
                let named = directory
                    .named(&self.hosts, value)
                    .map(|at| &self.hosts[at].value)
                    .find(|other| is_of_another_table(other));
                if let Some(other) =
                    named.filter(|other| !other.node.labels.iter().any(|labels| labels.0.contains(header)))
                {
                    return Err(host.place.fault(format!(
                        "column {header}: {} is a node, so these rows may be its workloads; give \
                         --rename-column '{header}=node' if so, or else --ignore-column '{header}'",
                        quoted(&other.node.name)
                    )));
                }
            }
        }
        Ok(())
    }

    fn size_guests(&mut self) -> Result<(), Error> {
        for Listed { value: Guest { workload, flavor, place, .. }, platform } in &mut self.guests {
            let size = workload.resources.get_or_insert_default();
            if platform.is_none() || (size.0.contains("cpu") && size.0.contains("memory")) {
                continue;
            }
            let advice = "add the output of `openstack flavor list --all`, or columns for vCPUs and RAM";
            let known = flavor.as_ref().and_then(|flavor| self.flavors.get(flavor)).ok_or_else(|| {
                let flavor = flavor.as_ref().map(|flavor| format!(", and no file lists its flavor {}", quoted(flavor)));
                place.fault(format!("{} has no size{}; {advice}", quoted(&workload.name), flavor.unwrap_or_default()))
            })?;
            size.0 = known.0.union_max(&size.0);
        }
        Ok(())
    }

    fn refuse_unshared_resources(&mut self) -> Result<(), Error> {
        let capacities = self.hosts.iter().flat_map(|host| &host.value.node.capacity);
        let offered: BTreeSet<_> = capacities.flat_map(|capacity| capacity.0.names()).collect();
        for Listed { value: Guest { workload, place, .. }, .. } in self.guests.iter().filter(|_| !offered.is_empty()) {
            let mut needed = workload.resources.iter().flat_map(|size| size.0.positive());
            if let Some((name, _)) = needed.find(|(name, _)| !offered.contains(name)) {
                return Err(place.fault(format!(
                    "{} needs {name}, but the nodes have only {}; give them a column for it, \
                     or skip the workloads' with --ignore-column",
                    quoted(&workload.name),
                    offered.iter().join(", ")
                )));
            }
        }
        let has_size = |guest: &Listed<Guest>| guest.value.workload.resources.iter().any(|size| !size.0.is_zero());
        if let Some(first) = self.guests.first().filter(|_| !self.guests.iter().any(has_size)) {
            return Err(first.value.place.origin.fault(0, "no workload needs anything; fill in their cpu or memory"));
        }
        self.missing_memory.take().filter(|_| offered.iter().any(|name| *name == "memory")).map_or(Ok(()), Err)
    }

    /// If only the guests' rows name clusters, and name several, a host is in the cluster of its guests.
    fn learn_clusters(&mut self, homes: &[usize]) -> Result<(), Error> {
        let named = self
            .guests
            .iter()
            .zip(homes)
            .filter_map(|(guest, home)| Some((guest.value.site.cluster.as_ref()?, &guest.value, *home)));
        let are_unnamed = self.hosts.iter().all(|host| host.value.site.cluster.is_none());
        // An export of a whole vCenter has the idle hosts of other clusters too.
        let may_hold_others =
            self.hosts.iter().filter_map(|host| host.platform).any(|platform| !platform.is_one_cluster);
        let most_clusters = usize::from(!may_hold_others);
        if are_unnamed && named.clone().map(|(cluster, ..)| cluster.to_lowercase()).unique().count() <= most_clusters {
            return Ok(());
        }
        for (cluster, guest, home) in named {
            let host = &mut self.hosts[home].value;
            let own = host.site.cluster.get_or_insert_with(|| cluster.clone());
            if own.to_lowercase() != cluster.to_lowercase() {
                let [name, cluster, node, own] =
                    [&guest.workload.name, cluster, &host.node.name, own].map(|each| quoted(each));
                let advice = "correct it, or if the column means something else, give --label-column with its header";
                return Err(guest
                    .place
                    .fault(format!("{name} is in cluster {cluster}, but its node {node} is in {own}; {advice}")));
            }
        }
        let is_lost =
            |host: &&Host| host.site.cluster.is_none() && host.node.state.is_none_or(|state| state == NodeState::Ready);
        match self.hosts.iter().map(|host| &host.value).find(is_lost).filter(|_| are_unnamed) {
            Some(host) => Err(host.place.fault(format!(
                "the workloads name their clusters or zones, and {} runs none, so its own is unknown; \
                 give the nodes a `cluster` column, or skip the workloads' with --ignore-column",
                quoted(&host.node.name)
            ))),
            None => Ok(()),
        }
    }

    /// The name of each host's cluster. Where two share a name, the scope tells them apart.
    fn clusters(&self) -> Result<Vec<Name>, Error> {
        let folded = |site: &Site| site.cluster.as_ref().map(|name| name.to_lowercase());
        let mut sites = HashMap::<_, BTreeMap<_, _>>::default();
        for site in self.hosts.iter().map(|host| &host.value.site) {
            sites.entry(folded(site)).or_default().entry(&site.scope).or_insert(site);
        }
        let name = |Listed { value: Host { site, place, .. }, .. }: &Listed<Host>| {
            let namesakes = &sites[&folded(site)];
            let scope =
                site.scope.iter().map(|(_, part)| part).filter(|_| namesakes.len() > 1 || site.cluster.is_none());
            let name = scope.chain(namesakes[&site.scope].cluster.iter().map(|name| &name.0)).join("/");
            match name.is_empty() {
                _ if sites.len() + namesakes.len() == 2 && site.cluster.is_none() => Ok(Name::default()),
                true => Ok(Name(DEFAULT)),
                false => name.parse().map_err(|cause| place.fault(cause)),
            }
        };
        self.hosts.iter().map(name).collect()
    }

    fn house_guests(&mut self, homes: &[usize], clusters: &[Name], directory: &Directory) -> Result<(), Error> {
        let mut names = HashSet::default();
        for (host, cluster) in self.hosts.iter_mut().zip(clusters).filter(|_| self.has_guest_table) {
            // With a table of workloads, a node that has none is known to be empty.
            names.extend(
                host.value.node.workloads.get_or_insert_default().iter().map(|each| (cluster, each.name.clone())),
            );
        }
        for (Listed { value: mut guest, platform }, home) in self.guests.drain(..).zip(homes) {
            if let Some(name) = guest.workload.failover_node.take() {
                let secondary = &self.hosts[directory.find(&self.hosts, &guest, &name)?];
                guest.workload.failover_node = Some(secondary.value.node.name.clone());
            }
            let Guest { mut workload, place, is_cut_off, .. } = guest;
            if !names.insert((&clusters[*home], workload.name.clone())) {
                return Err(place.fault(format!("workload {} is listed twice", quoted(&workload.name))));
            }
            let host = &mut self.hosts[*home];
            (workload.node, host.platform) = (None, host.platform.or(platform));
            host.value.node.state = is_cut_off.then_some(NodeState::Offline).or(host.value.node.state);
            host.value.node.workloads.get_or_insert_default().push(workload);
        }
        Ok(())
    }
}

/// What a host says is taken of it, and no workload accounts for, is its baseline.
fn settle_use(host: &mut Host, has_guest_table: bool) -> Result<(), Error> {
    if host.used.is_empty() || (has_guest_table && host.tally.is_none()) {
        return Ok(());
    }
    let sizes = host.node.workloads.iter().flatten().flat_map(|workload| &workload.resources);
    let listed = model::Resources::sum(sizes.map(|size| &size.0));
    let rest = host.used.less(&listed).without_zeros();
    // Hosts reserve memory for themselves, but cpu that is unaccounted for is of guests that would not be failed over.
    if let Some(header) = host.tally.as_ref().filter(|_| has_guest_table && rest.contains("cpu")) {
        let [used, listed] = [&host.used, &listed].map(|amounts| amounts.amount("cpu").in_words("cpu"));
        return Err(host.place.fault(format!(
            "column {header}: {} has cpu {used} in use, but its workloads account for {listed}; list those of all \
             projects, or if the host reserves the rest, give --ignore-column '{header}'",
            quoted(&host.node.name)
        )));
    }
    host.node.baseline = (!rest.is_empty()).then_some(Resources(rest));
    Ok(())
}

impl Directory {
    fn of(hosts: &[Listed<Host>]) -> Result<Self, Error> {
        let (mut directory, mut seen) = (Self(HashMap::default()), HashSet::default());
        for (index, Listed { value: Host { node, site, place, .. }, .. }) in hosts.iter().enumerate() {
            let name = node.name.to_lowercase();
            // The same export, given twice under two names, is two clusters that are each judged rightly.
            if !seen.insert((name.clone(), site.cluster.as_ref().map(|name| name.to_lowercase()), &site.scope)) {
                return Err(place.fault(format!("node {} is listed twice", quoted(&node.name))));
            }
            for key in [short(&name), &name].into_iter().dedup() {
                directory.0.entry(key.into()).or_default().push(index);
            }
        }
        Ok(directory)
    }

    /// Those with that very name, or else those with a longer or shorter form of it.
    fn named(&self, hosts: &[Listed<Host>], name: &str) -> impl Iterator<Item = usize> + use<> {
        let name = name.to_lowercase();
        let with = |key: &str| self.0.get(key).into_iter().flatten().copied();
        let called =
            |key: &str| Vec::from_iter(with(key).filter(|at| hosts[*at].value.node.name.to_lowercase() == key));
        let forms = [called(&name), with(&name).collect(), called(short(&name))];
        forms.into_iter().find(|found| !found.is_empty()).unwrap_or_default().into_iter()
    }

    fn home(&self, hosts: &[Listed<Host>], guest: &Guest) -> Result<usize, Error> {
        self.find(hosts, guest, guest.workload.node.as_deref().unwrap_or_default())
    }

    fn find(&self, hosts: &[Listed<Host>], guest: &Guest, name: &str) -> Result<usize, Error> {
        let mut found = Vec::from_iter(self.named(hosts, name));
        let folded = |site: &Site| site.cluster.as_ref().map(|name| name.to_lowercase());
        let clues: [&dyn Fn(&Host) -> bool; 3] =
            [&|host| folded(&host.site) == folded(&guest.site), &|host| host.site.scope == guest.site.scope, &|host| {
                host.place.origin.file == guest.place.origin.file
            }];
        for clue in clues {
            if found.len() > 1 && found.iter().any(|at| clue(&hosts[*at].value)) {
                found.retain(|at| clue(&hosts[*at].value));
            }
        }
        let trouble = match found.as_slice() {
            [only] => return Ok(*only),
            [] if hosts.is_empty() => "which no file lists; give the table of nodes too".into(),
            [] => "which no file lists".into(),
            several => {
                let names = name_a_few(&Vec::from_iter(several.iter().map(|at| &*hosts[*at].value.node.name)));
                format!("which could be any of {names}; give its full name, or a `cluster` column")
            }
        };
        Err(guest.place.fault(format!("{} names node {}, {trouble}", guest.workload.name, quoted(name))))
    }
}

/// A host's name without its domain. An address has none.
fn short(name: &str) -> &str {
    name.split_once('.').map(|(host, _)| host).filter(|host| host.parse::<u8>().is_err()).unwrap_or(name)
}
