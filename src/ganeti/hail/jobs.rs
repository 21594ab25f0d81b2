//! The opcodes with which Ganeti carries out a move.

use serde::Serialize;

use super::moves::Step;
use crate::ganeti::{inventory::Instance, site::Site};

const SHUTDOWN_TIMEOUT_SECONDS: u32 = 120;

#[derive(Serialize)]
#[serde(tag = "OP_ID")]
pub enum Opcode<'a> {
    #[serde(rename = "OP_INSTANCE_MIGRATE")]
    Migrate {
        instance_name: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        target_node: Option<&'a str>,
        allow_runtime_changes: bool,
        ignore_ipolicy: bool,
        cleanup: bool,
        allow_failover: bool,
        ignore_hvversions: bool,
    },
    #[serde(rename = "OP_INSTANCE_FAILOVER")]
    Failover {
        instance_name: &'a str,
        shutdown_timeout: u32,
        ignore_consistency: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        target_node: Option<&'a str>,
        ignore_ipolicy: bool,
        cleanup: bool,
    },
    #[serde(rename = "OP_INSTANCE_REPLACE_DISKS")]
    ReplaceDisks {
        instance_name: &'a str,
        early_release: bool,
        ignore_ipolicy: bool,
        mode: &'static str,
        disks: [u32; 0],
        remote_node: &'a str,
    },
}

impl<'a> Opcode<'a> {
    pub fn new(site: &'a Site, instance: &'a Instance, step: Step) -> Self {
        let (instance_name, ignore_ipolicy, cleanup) = (instance.name.as_str(), false, false);
        let target_node = match step {
            Step::SwapRoles => None,
            Step::MoveTo(node) => Some(site.name(node).as_str()),
            Step::ReplaceSecondary(node) => {
                return Self::ReplaceDisks {
                    instance_name,
                    early_release: false,
                    ignore_ipolicy,
                    mode: "replace_new_secondary",
                    disks: [],
                    remote_node: site.name(node),
                };
            }
        };
        if instance.is_forthcoming {
            let (shutdown_timeout, ignore_consistency) = (SHUTDOWN_TIMEOUT_SECONDS, false);
            Self::Failover { instance_name, shutdown_timeout, ignore_consistency, target_node, ignore_ipolicy, cleanup }
        } else {
            Self::Migrate {
                instance_name,
                target_node,
                allow_runtime_changes: false,
                ignore_ipolicy,
                cleanup,
                allow_failover: true,
                ignore_hvversions: true,
            }
        }
    }
}
