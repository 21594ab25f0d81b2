//! The devices that something is on, by resource.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use super::{Name, json::short_list, scalar::read_map};
use crate::model::{self, limits};

/// For each resource, the numbers of the node's devices, from 0.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Devices(pub BTreeMap<String, Vec<u16>>);

impl<'de> Deserialize<'de> for Devices {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Numbers(#[serde(deserialize_with = "short_list")] Option<Vec<u16>>);

        let lists = read_map::<_, Name, _, _>(input, limits::RESOURCE_NAMES, |it: Numbers| it.0.unwrap_or_default())?;
        if let Some((name, _)) =
            lists.iter().find(|(_, numbers)| !itertools::Itertools::all_unique(&mut numbers.iter()))
        {
            return Err(de::Error::custom(format!("a device of {name} is listed twice")));
        }
        Ok(Self(lists.iter().map(|(name, numbers)| (name.to_string(), numbers.clone())).collect()))
    }
}

impl Devices {
    pub(super) fn unless_empty(devices: &model::Devices) -> Option<Self> {
        let mut lists = Self::default();
        devices.all().iter().for_each(|(name, number)| lists.0.entry(name.to_string()).or_default().push(*number));
        Some(lists).filter(|lists| !lists.0.is_empty())
    }

    pub(super) fn into_model(self) -> model::Devices {
        self.0
            .into_iter()
            .flat_map(|(name, numbers)| numbers.into_iter().map(move |it| (name.as_str().into(), it)))
            .collect()
    }
}
