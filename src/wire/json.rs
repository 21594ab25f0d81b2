//! Reads a JSON body, with errors that name the field and a bound on the memory that it turns into.

use std::{cell::Cell, collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IgnoredAny},
};
use serde_ignored::Path;

use super::Invalid;
use crate::model::limits;

/// Three bytes of JSON can stand for a large struct, so a limit on the body alone would not bound memory.
const MOST_PARSED_BYTES: usize = 2 << 30;
const MOST_UNKNOWN_KEYS: usize = 20;

thread_local! {
    /// Serde has no way to pass a budget down to the lists that it reads.
    static PARSED_BYTES: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Malformed(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// For requests, where an unknown key is an error.
pub fn read_strict<T: DeserializeOwned>(body: &[u8]) -> Result<T, ReadError> {
    let mut unknown = None;
    let value = read(body, |path| unknown = unknown.take().or_else(|| Some(describe(&path, true))));
    match unknown {
        // A misspelt key is the better explanation of a missing one.
        Some(field) if !matches!(value, Err(ReadError::Malformed(_))) => {
            Err(Invalid::new(field, "this key is not known; check its spelling and letter case").into())
        }
        _ => value,
    }
}

/// For reports, where it is a warning, given once for each kind of place.
pub fn read_lenient<T: DeserializeOwned>(body: &[u8]) -> Result<(T, Vec<String>), ReadError> {
    let mut unknown = UnknownKeys::default();
    let value = read(body, |path| unknown.note(None, &path))?;
    Ok((value, unknown.into_warnings()))
}

/// The first place of each kind, by its path without indices.
#[derive(Default)]
pub(super) struct UnknownKeys(BTreeMap<String, String>);

impl UnknownKeys {
    /// `entry` is the list and index from which the path starts, if not from the top.
    pub fn note(&mut self, entry: Option<(&str, usize)>, path: &Path) {
        if self.0.len() < MOST_UNKNOWN_KEYS {
            let kind = entry.map_or_else(String::new, |(list, _)| format!("{list}.")) + &describe(path, false);
            let start = || entry.map_or_else(String::new, |(list, index)| format!("{list}[{index}]."));
            self.0.entry(kind).or_insert_with(|| start() + &describe(path, true));
        }
    }

    pub fn merge(&mut self, later: Self) {
        for (kind, place) in later.0 {
            if self.0.len() < MOST_UNKNOWN_KEYS {
                self.0.entry(kind).or_insert(place);
            }
        }
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.0.into_values().map(|field| format!("unknown key {field} was ignored")).collect()
    }
}

/// Leaves this thread its part of the memory for one body, which so many threads are reading.
pub(super) fn share_budget(threads: usize) {
    PARSED_BYTES.set(MOST_PARSED_BYTES - MOST_PARSED_BYTES / threads);
}

pub(super) fn read<T: DeserializeOwned>(body: &[u8], on_unknown: impl FnMut(Path)) -> Result<T, ReadError> {
    let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    let text = str::from_utf8(body).map_err(|error| {
        let hint =
            if body.starts_with(b"\xFF\xFE") || body.starts_with(b"\xFE\xFF") { "; it looks like UTF-16" } else { "" };
        ReadError::Malformed(format!("the body is not UTF-8 at byte {}{hint}", error.valid_up_to()))
    })?;
    let is_object = text.trim_start().starts_with('{');
    let mut json = serde_json::Deserializer::from_str(text);
    PARSED_BYTES.set(0);
    if is_object
        && let Ok(value) = serde_ignored::deserialize(&mut json, on_unknown)
        && json.end().is_ok()
    {
        return Ok(value);
    }
    // Tracking the path is slow, so it is done only once something is known to be wrong.
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| ReadError::Malformed(format!("the body is not JSON: {error}")))?;
    PARSED_BYTES.set(0);
    let fault = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)).err();
    Err(fault.filter(|_| is_object).map_or_else(|| Invalid::new("", "the body must be a JSON object"), locate).into())
}

fn locate(error: serde_path_to_error::Error<serde_json::Error>) -> Invalid {
    let mut field = error.path().to_string().trim_matches(['.', '?']).to_owned();
    let message = error.inner().to_string();
    let mut detail = message.rsplit_once(" at line ").map_or(message.as_str(), |(detail, _)| detail).to_owned();
    if let Some(missing) = detail.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`')) {
        field = if field.is_empty() { missing.to_owned() } else { format!("{field}.{missing}") };
        detail = "this field is required".into();
    }
    Invalid::new(shorten(&field, 600), shorten(&detail, 400))
}

/// Keeps a huge value from being echoed whole.
pub(super) fn shorten(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

fn describe(path: &Path, with_indices: bool) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } if with_indices => format!("{}[{index}]", describe(parent, with_indices)),
        Path::Map { parent, key } => match describe(parent, with_indices) {
            parent if parent.is_empty() => shorten(key, 100),
            parent => format!("{parent}.{}", shorten(key, 100)),
        },
        Path::Seq { parent, .. }
        | Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => describe(parent, with_indices),
    }
}

/// Counts an entry of a list or map against its own limit and the body's.
pub(super) fn admit<T, E: de::Error>(count: usize, most: usize) -> Result<(), E> {
    if count >= most {
        return Err(E::custom(format_args!("more than {most} entries")));
    }
    PARSED_BYTES.set(PARSED_BYTES.get() + size_of::<T>());
    if PARSED_BYTES.get() > MOST_PARSED_BYTES {
        PARSED_BYTES.set(0);
        return Err(E::custom("the body holds too many entries; send it as several partial reports"));
    }
    Ok(())
}

struct Bounded<T, const MOST: usize>(Vec<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for Bounded<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T, const MOST: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const MOST: usize> de::Visitor<'de> for Entries<T, MOST> {
            type Value = Bounded<T, MOST>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a list")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
                let mut list = Vec::new();
                while let Some(entry) = entries.next_element()? {
                    admit::<T, _>(list.len(), MOST)?;
                    list.push(entry);
                }
                Ok(Bounded(list))
            }
        }
        deserializer.deserialize_seq(Entries(PhantomData))
    }
}

/// Taints, tolerations and the like.
pub(super) fn short_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<Bounded<T, { limits::LIST_ENTRIES }>>::deserialize(input)?.map(|list| list.0))
}

/// Nodes, workloads and queues.
pub(super) fn long_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<Bounded<T, { limits::LONG_LIST_ENTRIES }>>::deserialize(input)?.map(|list| list.0))
}
