//! The report for people.

use super::{Findings, fill::Run, totals::Totals};
use crate::ganeti::{formats::number::decimal, translate::Size};

pub fn render(findings: &Findings) -> String {
    let Findings { template, initial, tiered, standard } = findings;
    let Size { memory, disk, vcpus, .. } = initial.capacity;
    let mut lines = vec![
        format!(
            "Cluster: {} nodes, {} instances, score {}",
            initial.nodes,
            initial.instances,
            decimal(initial.score, 8)
        ),
        format!("  capacity: {memory} MiB memory, {disk} MiB disk, {vcpus} vCPUs on {} cores", initial.cores),
        format!("  in use:   {}", usage(initial)),
    ];
    for (name, run) in [("Tiered", tiered), ("Standard", standard)] {
        let (totals, count) = (Totals::of(&run.site), run.count());
        let has_spindles = run.site.hosts.iter().any(|host| host.node.has_exclusive_storage);
        lines.push(format!("\n{name} run: {count} {template} instances allocated"));
        let nothing = run.tiers.is_empty().then_some((run.first_size, 0));
        for (size, count) in run.tiers.iter().chain(&nothing) {
            let spindles = if has_spindles { format!(", {} spindles", size.spindles) } else { String::new() };
            let Size { memory, disk, vcpus, .. } = size;
            lines.push(format!("  {count:>6} of {memory} MiB memory, {disk} MiB disk, {vcpus} vCPUs{spindles}"));
        }
        lines.push(format!("  ended by: {}", ending(run)));
        lines.push(format!("  in use:   {}", usage(&totals)));
        lines.push(format!("  score:    {}", decimal(totals.score, 8)));
    }
    lines.join("\n") + "\n"
}

fn ending(run: &Run) -> String {
    match run.failures {
        None => "FailN1: the cluster starts out short of failover room; \
                 see --independent-groups and --accept-existing-errors"
            .into(),
        Some(_) if run.is_at_limit => "the limit on instances".into(),
        Some(failures) => format!("{} (candidates refused: {failures})", run.reason().name()),
    }
}

fn usage(totals: &Totals) -> String {
    let percent = |figure| {
        let share: f64 = totals.efficiency(figure);
        decimal(if share.is_finite() { 100.0 * share } else { 0.0 }, 2)
    };
    let (memory, disk, vcpus) = (percent(|size| size.memory), percent(|size| size.disk), percent(|size| size.vcpus));
    format!("{memory}% of memory, {disk}% of disk, {vcpus}% of vCPUs")
}

/// Where each new instance went.
pub fn placements(name: &str, run: &Run) -> String {
    let added = run.site.residents().skip(run.site.instance_count() - run.count());
    let lines = added.map(|(instance, home)| {
        let nodes: Vec<_> = home.nodes().map(|node| run.site.name(node).as_str()).collect();
        format!("  {} {} {} {} {}\n", instance.name, nodes.join("/"), instance.memory, instance.disk, instance.vcpus)
    });
    format!("{name} run (instance, nodes, memory, disk, vCPUs):\n{}", lines.collect::<String>())
}
