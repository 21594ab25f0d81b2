//! Owns the meaning of Kubernetes objects as a usage report. Dumps, manifests and the live reporter share it. It must
//! not know where a pod fits.

mod apply;
mod budgets;
mod context;
mod dump;
mod list;
mod manifest;
mod mirror;
mod node;
mod objects;
mod peers;
mod pod;
mod request;
mod storage;
mod workload;

pub use apply::{Applied, apply};
pub use context::Context;
pub(super) use dump::Dump;
pub(super) use manifest::{Manifests, requests};
pub use mirror::{Kind, Mirror, Object};
pub use node::label_with_names;
pub use pod::Pod;
use sha2::{Digest, Sha256};

use crate::{model::limits, wire::Name};

pub(super) const ADVICE: &str = "`kubectl get nodes,pods,pvc,pv,pdb,csinodes,namespaces,priorityclasses,runtimeclasses -A -o json` \
                      gives all that is needed";

/// `namespace/name`. Together they can be too long for a name; a digest then replaces the end.
fn full_name(namespace: &str, name: &str) -> Result<Name, String> {
    let full = format!("{namespace}/{name}");
    if full.chars().count() <= limits::NAME_CHARS {
        return full.parse();
    }
    let digest = hex::encode(&Sha256::digest(&full)[..8]);
    format!("{}~{digest}", full.chars().take(limits::NAME_CHARS - digest.len() - 1).collect::<String>()).parse()
}
