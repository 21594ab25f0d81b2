use clap::Args;

use crate::{
    formats::{
        amount::{self, Convention},
        notation,
    },
    wire::{AntiAffinity, Name, Recovery, Resources, Text, Toleration, WorkloadRequest},
};

#[derive(Args)]
#[command(next_help_heading = "The workload")]
pub struct ShapeFlags {
    /// Cores, as in 2 or 500m
    #[arg(long, aliases = ["cpus", "vcpus"], value_name = "AMOUNT")]
    cpu: Option<String>,
    /// As in 4Gi, "4 GiB" or 4GB, which are all the same
    #[arg(long, aliases = ["mem", "ram"], value_name = "AMOUNT")]
    memory: Option<String>,
    /// As in 100Gi or 2TB
    #[arg(long, value_name = "AMOUNT")]
    disk: Option<String>,
    /// The resource named gpu; for Kubernetes use --resource nvidia.com/gpu=1
    #[arg(long, alias = "gpus", value_name = "AMOUNT")]
    gpu: Option<String>,
    /// Any resource, as in cpu=2,nvidia.com/gpu=1
    #[arg(short, long, aliases = ["resources", "requests", "shape"], value_name = "NAME=AMOUNT")]
    #[arg(value_delimiter = ',', value_parser = named_amount)]
    resource: Vec<(Name, String)>,
    /// restart, mirrored or none [default: restart]
    #[arg(long)]
    recovery: Option<Recovery>,
    /// What a mirror's secondary holds all the time [default: disk]
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    replicated: Vec<Name>,
    /// A label that its nodes must have
    #[arg(long, alias = "selector", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = notation::pair)]
    node_selector: Vec<(Text, Text)>,
    /// A taint that it tolerates
    #[arg(long, alias = "tolerate", value_name = "KEY[=VALUE][:EFFECT]", value_parser = notation::toleration)]
    toleration: Vec<Toleration>,
    /// Keep workloads with this key on different nodes, or with @LABEL on different values of a node label
    #[arg(long, value_name = "KEY[@LABEL]", value_parser = notation::anti_affinity)]
    anti_affinity: Vec<AntiAffinity>,
}

/// The amount stays text until [`resources`] reads it.
pub fn named_amount(text: &str) -> Result<(Name, String), String> {
    let (name, amount) = notation::pair(text)?;
    Ok((name.parse()?, amount.to_string()))
}

pub fn resources(typed: &[(Name, String)]) -> Result<Resources, String> {
    let mut resources = Resources::default();
    for (name, text) in typed {
        let amount = amount::read(text, name, Convention::LikelyPoint, None);
        resources.0.insert(name.0.clone(), amount.map_err(|cause| format!("{name}: {cause}"))?);
    }
    Ok(resources)
}

impl ShapeFlags {
    fn typed_amounts(&self) -> Vec<(Name, String)> {
        let own = [("cpu", &self.cpu), ("memory", &self.memory), ("disk", &self.disk), ("gpu", &self.gpu)];
        let own = own.into_iter().filter_map(|(name, text)| Some((Name(name.into()), text.clone()?)));
        own.chain(self.resource.iter().cloned()).collect()
    }

    pub fn has_resources(&self) -> bool {
        !self.typed_amounts().is_empty()
    }

    /// Lays the flags over what a file says.
    pub fn apply(&self, workloads: &mut [WorkloadRequest]) -> Result<(), String> {
        let (resources, selector) = (resources(&self.typed_amounts())?, notation::labels(self.node_selector.clone())?);
        for workload in workloads {
            for (name, amount) in resources.0.iter() {
                workload.resources.get_or_insert_default().0.insert(name.clone(), *amount);
            }
            for (key, value) in selector.0.iter() {
                workload.node_selector.get_or_insert_default().0.insert(key.clone(), value.clone());
            }
            workload.recovery = self.recovery.or(workload.recovery);
            append(&mut workload.replicated, &self.replicated);
            append(&mut workload.tolerations, &self.toleration);
            append(&mut workload.anti_affinity, &self.anti_affinity);
        }
        Ok(())
    }
}

fn append<T: Clone>(list: &mut Option<Vec<T>>, more: &[T]) {
    if !more.is_empty() {
        list.get_or_insert_default().extend_from_slice(more);
    }
}
