//! Taints, tolerations, selectors and affinity, as Kubernetes writes them.

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{
    Invalid, Labels, Name, Text, each,
    json::{long_list, short_list},
    non_empty,
    scalar::wire_enum,
};
use crate::model;

wire_enum!(TaintEffect for model::TaintEffect {
    NoSchedule = "NoSchedule",
    PreferNoSchedule = "PreferNoSchedule",
    NoExecute = "NoExecute",
});
wire_enum!(TolerationOperator { Equal = "Equal", Exists = "Exists" });
wire_enum!(Operator for model::Operator {
    In = "In",
    NotIn = "NotIn",
    Exists = "Exists",
    DoesNotExist = "DoesNotExist",
    Gt = "Gt",
    Lt = "Lt",
});

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: Text,
    pub value: Option<Text>,
    pub effect: TaintEffect,
    /// Accepted and ignored.
    #[serde(alias = "time_added")]
    pub time_added: Option<Text>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    /// Absent or empty matches every key.
    pub key: Option<Text>,
    pub operator: Option<TolerationOperator>,
    pub value: Option<Text>,
    /// Absent or empty matches every effect.
    #[serde(default, deserialize_with = "unless_empty")]
    pub effect: Option<TaintEffect>,
    /// With it, the workload would be evicted in the end, so a `NoExecute` taint counts as not tolerated.
    #[serde(alias = "toleration_seconds")]
    pub toleration_seconds: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Expression {
    pub key: Text,
    pub operator: Operator,
    #[serde(default, deserialize_with = "long_list")]
    pub values: Option<Vec<Text>>,
}

/// One alternative of a node affinity. Without expressions it matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Term {
    #[serde(default, alias = "match_expressions", deserialize_with = "short_list")]
    pub match_expressions: Option<Vec<Expression>>,
}

/// Picks workloads by their labels. An empty one picks all.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Option<Labels>,
    #[serde(default, deserialize_with = "short_list")]
    pub match_expressions: Option<Vec<Expression>>,
}

impl std::str::FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let terms = text.split(',').map(str::trim).filter(|term| !term.is_empty());
        let expressions = terms.map(|term| {
            let (key, operator, value) = match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
                (Some((key, value)), ..) => (key, Operator::NotIn, Some(value)),
                (_, Some((key, value)), _) => (key, Operator::In, Some(value.trim_start_matches('='))),
                (.., Some(key)) => (key, Operator::DoesNotExist, None),
                _ if term.contains(['(', ' ']) => return Err("write key=value, key!=value, key or !key".into()),
                _ => (term, Operator::Exists, None),
            };
            let values = value.map(|value| value.trim().parse().map(|value| vec![value])).transpose()?;
            Ok(Expression { key: key.trim().parse()?, operator, values })
        });
        Ok(Self { match_labels: None, match_expressions: Some(expressions.collect::<Result<_, String>>()?) })
    }
}

/// Two workloads with the same entry never share a value of the node label `topologyKey`, or without one, a node.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AntiAffinity {
    pub key: Name,
    #[serde(alias = "topology_key")]
    pub topology_key: Option<Text>,
}

/// Go writes an absent string as an empty one.
pub(super) fn unless_empty<'de, D, T>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: std::str::FromStr<Err = String>,
{
    let text = Option::<model::Name>::deserialize(input)?.filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}

fn some_text(text: &model::Name) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}

impl From<Taint> for model::Taint {
    fn from(taint: Taint) -> Self {
        Self { key: taint.key.0, value: taint.value.unwrap_or_default().0, effect: taint.effect.into() }
    }
}

impl From<&model::Taint> for Taint {
    fn from(taint: &model::Taint) -> Self {
        Self { key: (&taint.key).into(), value: some_text(&taint.value), effect: taint.effect.into(), time_added: None }
    }
}

impl Toleration {
    pub fn holds_for_good(&self) -> bool {
        self.effect != Some(TaintEffect::NoExecute) || self.toleration_seconds.is_none()
    }

    /// What of it holds for good.
    pub(super) fn into_model(self) -> Option<model::Toleration> {
        let effect = match (self.effect, self.toleration_seconds) {
            _ if !self.holds_for_good() => return None,
            (None, Some(_)) => Some(TaintEffect::NoSchedule),
            (effect, _) => effect,
        };
        let compares_value = self.operator != Some(TolerationOperator::Exists);
        Some(model::Toleration {
            key: self.key.unwrap_or_default().0,
            value: compares_value.then(|| self.value.unwrap_or_default().0),
            effect: effect.map(Into::into),
        })
    }
}

impl From<&model::Toleration> for Toleration {
    fn from(toleration: &model::Toleration) -> Self {
        use TolerationOperator::{Equal, Exists};
        Self {
            key: some_text(&toleration.key),
            operator: Some(if toleration.value.is_some() { Equal } else { Exists }),
            value: toleration.value.as_ref().and_then(some_text),
            effect: toleration.effect.map(Into::into),
            toleration_seconds: None,
        }
    }
}

impl Expression {
    fn into_model(self) -> Result<model::Expression, Invalid> {
        let values: model::Values = self.values.into_iter().flatten().map(|value| value.0).collect();
        let (is_valid, wanted) = match self.operator {
            Operator::In | Operator::NotIn => (!values.is_empty(), "at least one value"),
            Operator::Exists | Operator::DoesNotExist => (values.is_empty(), "no values"),
            Operator::Gt | Operator::Lt => {
                (values.len() == 1 && values[0].parse::<i64>().is_ok(), "exactly one integer")
            }
        };
        if !is_valid {
            return Err(Invalid::new("values", format!("the operator {} takes {wanted}", self.operator)));
        }
        Ok(model::Expression { key: self.key.0, operator: self.operator.into(), values })
    }
}

fn expressions(list: Option<Vec<Expression>>) -> Result<Vec<model::Expression>, Invalid> {
    each("matchExpressions", list.unwrap_or_default(), Expression::into_model)
}

impl Term {
    pub(super) fn into_model(self) -> Result<Vec<model::Expression>, Invalid> {
        expressions(self.match_expressions)
    }

    pub(super) fn of(expressions: &[model::Expression]) -> Self {
        let written = expressions.iter().map(|expression| Expression {
            key: (&expression.key).into(),
            operator: expression.operator.into(),
            values: non_empty(expression.values.iter().map(Text::from)),
        });
        Self { match_expressions: Some(written.collect()) }
    }
}

impl Selector {
    pub fn into_model(self) -> Result<model::Selector, Invalid> {
        Ok(model::Selector {
            labels: self.match_labels.unwrap_or_default().0,
            expressions: expressions(self.match_expressions)?,
        })
    }
}

impl From<&model::Selector> for Selector {
    fn from(selector: &model::Selector) -> Self {
        let match_expressions = Term::of(&selector.expressions).match_expressions.filter(|all| !all.is_empty());
        Self { match_labels: Labels::unless_empty(&selector.labels), match_expressions }
    }
}

impl AntiAffinity {
    pub(super) fn normalise(entries: Vec<Self>) -> Vec<model::AntiAffinity> {
        let entries = entries.into_iter().map(|entry| model::AntiAffinity {
            key: entry.key.0,
            topology_key: entry.topology_key.map(|key| key.0).filter(|key| !key.is_empty() && key != "node"),
        });
        entries.sorted_unstable().dedup().collect()
    }
}

impl From<&model::AntiAffinity> for AntiAffinity {
    fn from(entry: &model::AntiAffinity) -> Self {
        Self { key: (&entry.key).into(), topology_key: entry.topology_key.as_ref().map(Text::from) }
    }
}
