//! JSON and YAML files as a series of documents, with faults traced back to their line.

use std::{borrow::Cow, collections::BTreeMap, fmt::Display};

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::value::RawValue;
use serde_saphyr::{
    Spanned,
    granit_parser::{Event, Parser},
};

use super::{Error, Source, name_a_few};
use crate::{
    ganeti, model,
    wire::{self, AllocationRequest, ReadError, UsageReport},
};

const CLUSTER_KEYS: [&str; 2] = ["clusterId", "cluster_id"];

type Keys = BTreeMap<String, IgnoredAny>;

pub(super) struct Document<'a> {
    pub source: &'a Source,
    /// Kept as text, because a tree of a large cluster's pods takes many times the memory.
    pub json: Cow<'a, str>,
    first_line: usize,
    is_yaml: bool,
}

pub(super) enum Kind {
    Kubernetes,
    Report,
    /// A Ganeti IAllocator request.
    Allocator,
    /// An allocation request, or a bare list of its workloads.
    Workloads,
}

pub(super) fn read_json(source: &Source) -> Result<Vec<Document<'_>>, Error> {
    let mut stream = serde_json::Deserializer::from_str(&source.text).into_iter::<&RawValue>();
    let (mut documents, mut first_line, mut counted) = (Vec::new(), 1, 0);
    while let Some(value) = stream.next() {
        let json = value.map_err(|error| {
            let cause = json_cause(source, &error);
            let near = source.excerpt(error.line(), error.column());
            source.fault(error.line(), format!("not valid JSON near {near}: {cause}"))
        })?;
        let start = stream.byte_offset() - json.get().len();
        first_line += source.text[counted..start].matches('\n').count();
        counted = start;
        documents.push(Document { source, json: json.get().into(), first_line, is_yaml: false });
    }
    Ok(documents)
}

fn json_cause(source: &Source, error: &serde_json::Error) -> String {
    let line_start = source.text.len() - source.text_from(error.line()).len();
    let read = &source.text[..source.text.floor_char_boundary(line_start + error.column())];
    match read.strip_suffix(['}', ']']) {
        _ if error.is_eof() => "it ends too soon; was it cut off?".into(),
        Some(before) if before.trim_end().ends_with(',') => "there is a comma after the last item".into(),
        _ => without_place(error),
    }
}

pub(super) fn looks_like_yaml(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    let is_key = |key: &str| key.chars().all(|c| c.is_alphanumeric() || "_-\"' ".contains(c));
    ["---", "- ", "%YAML"].iter().any(|start| first.starts_with(start))
        || first.split_once(':').is_some_and(|(key, _)| is_key(key))
}

pub(super) fn read_yaml(source: &Source) -> Result<Vec<Document<'_>>, Error> {
    if source.text.starts_with("Name:  ") {
        return Err(source.fault(1, format!("this is the output of `kubectl describe`; {}", super::kubernetes::ADVICE)));
    }
    let values = serde_saphyr::from_multiple_with_options::<Spanned<wire::Loose<false>>>(
        &source.text,
        yaml_options(&source.text),
    )
    .map_err(|error| yaml_fault(source, 1, &error))?;
    let documents = values.into_iter().filter(|document| !document.value.0.is_null()).map(|document| Document {
        source,
        json: document.value.0.to_string().into(),
        first_line: document.referenced.line() as usize,
        is_yaml: true,
    });
    Ok(documents.collect())
}

/// The default budget suits configuration files, not dumps. The limits on aliases and depth stay, and aliases may
/// repeat only so much text.
fn yaml_options(text: &str) -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    (budget.max_events, budget.max_nodes) = (usize::MAX, usize::MAX);
    budget.max_documents = usize::MAX;
    budget.max_total_scalar_bytes += 2 * text.len();
    budget.enforce_alias_anchor_ratio = false;
    serde_saphyr::options! { budget: Some(budget), strict_booleans: true, non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString, with_snippet: false }
}

fn yaml_fault(source: &Source, first_line: usize, error: &serde_saphyr::Error) -> Error {
    let cause = without_place(&error.render_with_formatter(&serde_saphyr::UserMessageFormatter));
    if let Some((text, line)) = source.text.lines().zip(1..).find(|(text, _)| text.contains(":\u{a0}")) {
        return source
            .fault(line, format!("{} has a no-break space after its key; type a plain one", super::quoted(text)));
    }
    let Some(place) = error.location() else { return source.fault(None, format!("not valid YAML: {cause}")) };
    let line = first_line + (place.line() as usize).saturating_sub(1);
    source
        .fault(line, format!("the YAML near {} cannot be read: {cause}", source.excerpt(line, place.column() as usize)))
}

fn without_place(error: &impl Display) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).chars().take(400).collect()
}

impl Document<'_> {
    pub fn kind(&self) -> Result<Kind, Error> {
        if self.json.starts_with('[') {
            let entries: Vec<Keys> = self.parse("", &self.json)?;
            let is_kubernetes = entries.iter().any(|keys| keys.contains_key("metadata") || keys.contains_key("items"));
            return Ok(if is_kubernetes { Kind::Kubernetes } else { Kind::Workloads });
        }
        let keys: Keys = self.parse("", &self.json)?;
        let has = |wanted: &[&str]| wanted.iter().any(|key| keys.contains_key(*key));
        if has(&CLUSTER_KEYS) {
            Ok(Kind::Report)
        } else if has(&["kind", "items"]) {
            Ok(Kind::Kubernetes)
        } else if ganeti::is_allocator_request(&self.parse("", &self.json)?) {
            Ok(Kind::Allocator)
        } else if has(&["nodes"]) {
            Ok(Kind::Report)
        } else if has(&["workloads"]) {
            Ok(Kind::Workloads)
        } else {
            let keys = name_a_few(&keys.keys().map(|key| super::quoted(key)).collect::<Vec<_>>());
            let wanted = "a usage report has `clusterId` or `nodes`, and a Kubernetes object has `kind`";
            Err(self.fault("", format!("this is no cluster: {wanted}, but the keys here are [{keys}]")))
        }
    }

    /// Reads `json`, which is the part of this document at `path`.
    pub fn parse<'de, T: Deserialize<'de>>(&self, path: &str, json: &'de str) -> Result<T, Error> {
        // Tracking the path is slow, so it is done only once something is known to be wrong.
        serde_json::from_str(json).or_else(|_| {
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
                self.fault(format!("{path}.{}", error.path()).trim_matches(['.', '?']), without_place(error.inner()))
            })
        })
    }

    /// A report that names no cluster gets an empty name, which a flag can replace.
    pub fn usage_report(&self, warnings: &mut Vec<String>) -> Result<UsageReport, Error> {
        let keys: Keys = self.parse("", &self.json)?;
        let is_named = CLUSTER_KEYS.iter().any(|key| keys.contains_key(*key));
        let Lenient(mut report, unknown) = if self.is_yaml {
            // Read from the YAML itself, so that a label such as `version: 1.10` stays the text that was typed.
            if let Some(slip) = wire::find_slip(&mut serde_json::Deserializer::from_str(&self.json)) {
                return Err(self.fault(&slip.field, slip.detail));
            }
            let yaml = self.yaml_text() + if is_named { "" } else { "\nclusterId: unnamed\n" };
            wire::renew_budget();
            serde_saphyr::from_str_with_options(&yaml, yaml_options(&yaml))
                .map_err(|error| yaml_fault(self.source, self.first_line, &error))?
        } else {
            let json = if is_named {
                Cow::Borrowed(&*self.json)
            } else {
                self.json.replacen('{', r#"{"clusterId":"unnamed","#, 1).into()
            };
            let (report, unknown) =
                wire::read_report::<wire::Node>(json.as_bytes()).map_err(|error| self.read_fault(error, ""))?;
            Lenient(report, unknown)
        };
        if !is_named {
            report.cluster_id = wire::Name::default();
        }
        warnings.extend(unknown.iter().map(|warning| self.source.fault(None, warning).to_string()));
        report.clone().into_model(&model::Policy::default()).map_err(|fault| self.fault(&fault.field, fault.detail))?;
        Ok(report)
    }

    fn yaml_text(&self) -> String {
        let lines = self.source.text_from(self.first_line).split_inclusive('\n').enumerate();
        let own =
            lines.take_while(|(index, line)| *index == 0 || !(line.starts_with("---") || line.starts_with("...")));
        own.map(|(_, line)| line).collect()
    }

    pub fn allocation_request(&self) -> Result<AllocationRequest, Error> {
        let (json, added) = match self.json.starts_with('[') {
            true => (format!(r#"{{"workloads":{}}}"#, self.json).into(), "workloads"),
            false => (Cow::Borrowed(&*self.json), ""),
        };
        wire::read_strict(json.as_bytes()).map_err(|error| self.read_fault(error, added))
    }

    /// `added` is a start of the field's path that the file does not have.
    fn read_fault(&self, error: ReadError, added: &str) -> Error {
        match error {
            ReadError::Malformed(cause) => self.fault("", cause),
            ReadError::Invalid(fault) => self.fault(fault.field.trim_start_matches(added), fault.detail),
        }
    }

    /// `path` is such as `nodes[3].capacity.cpu`, or empty for the whole document.
    pub fn fault(&self, path: &str, cause: impl Display) -> Error {
        if path.is_empty() {
            return self.source.fault(self.first_line, cause);
        }
        let line = self.first_line + lines_before(self.source.text_from(self.first_line), path);
        self.source.fault(line, format!("{path}: {cause}"))
    }
}

/// A report with a warning for each of its first few unknown keys.
struct Lenient(UsageReport, Vec<String>);

impl<'de> Deserialize<'de> for Lenient {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut unknown = Vec::new();
        let report = serde_ignored::deserialize(input, |path| unknown.push(path.to_string().replace(".?", "")))?;
        Ok(Self(report, unknown.iter().take(20).map(|key| format!("unknown key {key} was ignored")).collect()))
    }
}

/// How many lines come before the value at `wanted`, or before the nearest of its parents that exists.
/// JSON is YAML, so one parser serves for both.
fn lines_before(text: &str, wanted: &str) -> usize {
    enum Next {
        Index(usize),
        Key,
        Value(String),
    }
    let (mut open, mut found) = (Vec::<(String, Next)>::new(), 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let inside = match event {
            Event::MappingStart { .. } => Some(Next::Key),
            Event::SequenceStart { .. } => Some(Next::Index(0)),
            Event::Scalar { .. } | Event::Alias { .. } => None,
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } if open.len() > 1 => {
                open.pop();
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => break,
            _ => continue,
        };
        let path = match open.last_mut() {
            None => String::new(),
            Some((parent, next)) => match std::mem::replace(next, Next::Key) {
                Next::Index(index) => {
                    *next = Next::Index(index + 1);
                    format!("{parent}[{index}]")
                }
                Next::Value(key) => format!("{parent}.{key}").trim_start_matches('.').to_owned(),
                Next::Key => {
                    *next = Next::Value(if let Event::Scalar { value: key, .. } = event {
                        key.into()
                    } else {
                        String::new()
                    });
                    continue;
                }
            },
        };
        match wanted.strip_prefix(&path) {
            Some("") => return span.start.line().saturating_sub(1),
            Some(rest) if rest.starts_with(['.', '[']) => found = span.start.line().saturating_sub(1),
            _ => {}
        }
        open.extend(inside.map(|next| (path, next)));
    }
    found
}
