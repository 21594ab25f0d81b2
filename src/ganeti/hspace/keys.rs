//! The `HTS_KEY=value` lines of `--machine-readable`, in Ganeti's order.

use std::fmt::Display;

use super::{Findings, fill::Run, totals::Totals};
use crate::ganeti::{formats::number::decimal, inventory::Template, translate::Size};

#[derive(Default)]
struct Lines(String);

pub fn render(findings: &Findings) -> String {
    let Findings { template, initial, tiered, standard } = findings;
    let (after_tiered, after_standard) = (Totals::of(&tiered.site), Totals::of(&standard.site));
    let mut lines = Lines::default();
    let Size { memory, disk, vcpus, spindles } = initial.capacity;
    let cluster = [("MEM", memory), ("DSK", disk), ("CPU", initial.cores), ("VCPU", vcpus), ("SPN", spindles)];
    lines.put_all("CLUSTER", cluster);
    lines.put("CLUSTER", "NODES", initial.nodes);
    lines.statistics("INI", initial);

    lines.spec("TSPEC_INI", tiered.first_size, *template);
    lines.statistics("TRL", &after_tiered);
    let tier =
        |(Size { memory, disk, vcpus, spindles }, count): &_| format!("{memory},{disk},{vcpus},{spindles}={count}");
    lines.put_line("TSPEC", &tiered.tiers.iter().map(|each: &(Size, usize)| tier(each)).collect::<Vec<_>>().join(" "));
    lines.difference("KM_USED", (initial.used, initial.used_cores), (Size::default(), 0.0));
    let used = (after_tiered.used, after_tiered.used_cores);
    lines.difference("KM_POOL", used, (initial.used, initial.used_cores));
    lines.difference("KM_UNAV", (initial.capacity, initial.cores as f64), used);

    lines.spec("SPEC", standard.first_size, *template);
    lines.statistics("FIN", &after_standard);
    lines.put("ALLOC", "USAGE", decimal(initial.instances as f64 / after_standard.instances as f64, 8));
    lines.outcome(standard);
    lines.put_line("OK", "1");
    lines.0
}

impl Lines {
    fn put_line(&mut self, key: &str, value: &str) {
        let is_plain = value.chars().all(|character| character.is_ascii_alphanumeric() || character == '.');
        let quote = if is_plain { "" } else { "'" };
        self.0.extend(["HTS_", key, "=", quote, value, quote, "\n"]);
    }

    fn put(&mut self, prefix: &str, key: &str, value: impl Display) {
        self.put_line(&format!("{prefix}_{key}"), &value.to_string());
    }

    fn put_all<const N: usize>(&mut self, prefix: &str, entries: [(&str, i64); N]) {
        entries.into_iter().for_each(|(key, value)| self.put(prefix, key, value));
    }

    fn spec(&mut self, prefix: &str, size: Size, template: Template) {
        self.put_all(prefix, [("MEM", size.memory), ("DSK", size.disk), ("CPU", size.vcpus), ("SPN", size.spindles)]);
        self.put(prefix, "RQN", template.node_count());
        self.put(prefix, "DISK_TEMPLATE", template);
    }

    fn statistics(&mut self, prefix: &str, totals: &Totals) {
        let Totals { capacity, used, free_memory, available_memory, available_disk, .. } = *totals;
        let efficiency = |figure| decimal(totals.efficiency(figure), 8);
        self.put(prefix, "SCORE", decimal(totals.score, 8));
        self.put(prefix, "INST_CNT", totals.instances);
        self.room(&format!("{prefix}_MEM"), free_memory, available_memory.0, used.memory);
        self.put(prefix, "MEM_OVERHEAD", totals.memory_overhead);
        self.put(prefix, "MEM_EFF", efficiency(|size| size.memory));
        self.room(&format!("{prefix}_DSK"), capacity.disk - used.disk, available_disk.0, used.disk);
        self.put(prefix, "DSK_EFF", efficiency(|size| size.disk));
        self.put_all(prefix, [("SPN_FREE", capacity.spindles - used.spindles), ("SPN_INST", used.spindles)]);
        self.put(prefix, "SPN_EFF", efficiency(|size| size.spindles));
        self.put(prefix, "CPU_INST", used.vcpus);
        self.put(prefix, "CPU_EFF", efficiency(|size| size.vcpus));
        self.put_all(prefix, [("MNODE_MEM_AVAIL", available_memory.1), ("MNODE_DSK_AVAIL", available_disk.1)]);
    }

    fn room(&mut self, prefix: &str, free: i64, available: i64, used: i64) {
        self.put_all(prefix, [("FREE", free), ("AVAIL", available), ("RESVD", free - available), ("INST", used)]);
    }

    /// Each side is a size and the physical cores that its vCPUs stand for.
    fn difference(&mut self, prefix: &str, (more, more_cores): (Size, f64), (less, less_cores): (Size, f64)) {
        self.put(prefix, "CPU", more.vcpus - less.vcpus);
        self.put(prefix, "NPU", format!("{:?}", more_cores - less_cores));
        self.put_all(prefix, [("MEM", more.memory - less.memory), ("DSK", more.disk - less.disk)]);
        self.put(prefix, "SPN", more.spindles - less.spindles);
    }

    fn outcome(&mut self, run: &Run) {
        self.put("ALLOC", "INSTANCES", run.count());
        self.put("ALLOC", "FAIL_REASON", run.reason().name().to_uppercase());
        let Some(failures) = run.failures else { return self.put("ALLOC", "FAILN1_CNT", 1) };
        for failure in failures.ranked() {
            self.put("ALLOC", &format!("{}_CNT", failure.name().to_uppercase()), failures.count(failure));
        }
    }
}
