//! A group's instance policy: the sizes and templates that it allows.

use serde::Deserialize;

use super::{
    failure::Failure,
    formats::number::{ratio, size},
    inventory::{Instance, Template},
};

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Spec {
    #[serde(rename = "memory-size", deserialize_with = "size")]
    pub memory: i64,
    #[serde(rename = "cpu-count", deserialize_with = "size")]
    pub vcpus: i64,
    #[serde(rename = "disk-size", deserialize_with = "size")]
    pub disk: i64,
    #[serde(rename = "disk-count", deserialize_with = "size")]
    pub disk_count: i64,
    #[serde(rename = "nic-count", deserialize_with = "size")]
    pub nic_count: i64,
    #[serde(rename = "spindle-use", deserialize_with = "size")]
    pub spindle_use: i64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Bounds {
    pub min: Spec,
    pub max: Spec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct InstancePolicy {
    #[serde(rename = "minmax")]
    pub bounds: Vec<Bounds>,
    #[serde(rename = "std")]
    pub standard: Spec,
    pub disk_templates: Vec<Template>,
    #[serde(deserialize_with = "ratio")]
    pub vcpu_ratio: f64,
    #[serde(deserialize_with = "ratio")]
    pub spindle_ratio: f64,
}

impl Default for InstancePolicy {
    fn default() -> Self {
        use Template::{Blockdev, Diskless, Drbd, Ext, File, Gluster, Plain, Rbd, SharedFile};
        let min = Spec { memory: 128, vcpus: 1, disk: 1024, disk_count: 1, nic_count: 1, spindle_use: 1 };
        let max = Spec { memory: 32_768, vcpus: 8, disk: 1_048_576, disk_count: 16, nic_count: 8, spindle_use: 12 };
        Self {
            bounds: vec![Bounds { min, max }],
            standard: min,
            disk_templates: vec![Diskless, File, SharedFile, Plain, Blockdev, Drbd, Rbd, Ext, Gluster],
            vcpu_ratio: 4.0,
            spindle_ratio: 32.0,
        }
    }
}

impl InstancePolicy {
    pub fn admit(&self, instance: &Instance, has_exclusive_storage: bool) -> Result<(), Failure> {
        let mut verdicts = self.bounds.iter().map(|bounds| {
            bounds.min.admit(instance, has_exclusive_storage, |value, least| value < least)?;
            bounds.max.admit(instance, has_exclusive_storage, |value, most| value > most)
        });
        if let Some(Err(first)) = verdicts.next() {
            first.when(verdicts.all(|verdict| verdict.is_err()))?;
        }
        Failure::Disk.when(!self.disk_templates.contains(&instance.template))
    }
}

impl Spec {
    fn admit(&self, instance: &Instance, is_exclusive: bool, is_beyond: fn(i64, i64) -> bool) -> Result<(), Failure> {
        Failure::Memory.when(is_beyond(instance.memory, self.memory))?;
        Failure::Disk.when(instance.disks.iter().any(|disk| is_beyond(disk.size, self.disk)))?;
        Failure::Cpu.when(is_beyond(instance.vcpus, self.vcpus))?;
        let spindles = if is_exclusive { instance.spindles() } else { Some(instance.spindle_use) };
        Failure::Spindles.when(spindles.is_none_or(|spindles| is_beyond(spindles, self.spindle_use)))?;
        let has_disks = instance.template != Template::Diskless;
        Failure::DiskCount.when(has_disks && is_beyond(instance.disks.len() as i64, self.disk_count))
    }
}
