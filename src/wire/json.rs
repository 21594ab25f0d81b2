//! Reads a JSON body, with errors that name the field and a bound on the memory that it turns into.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt,
    marker::PhantomData,
    sync::Arc,
};

use foldhash::HashSet;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IgnoredAny},
};
use serde_ignored::Path;

use super::{Invalid, ReportOf, find_slip};
use crate::model::{Description, limits};

/// Three bytes of JSON can stand for a large struct, so a limit on the body alone would not bound memory.
const MOST_PARSED_BYTES: usize = 3 << 29;
const MOST_UNKNOWN_KEYS: usize = 20;
/// A shorter report has too little to share for the search to pay.
const UNSHARED_LINES: usize = 256;
/// So that a report in which no two lines are alike does not pay for a table of them all.
const MOST_REMEMBERED_DESCRIPTIONS: usize = 16_384;

thread_local! {
    /// Serde has no way to pass a budget down to the lists that it reads.
    static PARSED_BYTES: Cell<usize> = const { Cell::new(0) };
    static PARSED_WORKLOADS: Cell<usize> = const { Cell::new(0) };
    /// Of the report that is being read.
    static DESCRIPTIONS: RefCell<HashSet<Arc<Description>>> = RefCell::default();
}

/// The one copy that the report's lines have of it.
pub(super) fn share_description(description: Description) -> Arc<Description> {
    if PARSED_WORKLOADS.get() <= UNSHARED_LINES {
        return Arc::new(description);
    }
    DESCRIPTIONS.with_borrow_mut(|known| {
        known.get(&description).cloned().unwrap_or_else(|| {
            if known.len() == MOST_REMEMBERED_DESCRIPTIONS {
                known.clear();
            }
            let description = Arc::new(description);
            known.insert(description.clone());
            description
        })
    })
}

/// Call it before a document is read by other means than this module's.
pub fn renew_budget() {
    PARSED_BYTES.set(0);
    PARSED_WORKLOADS.set(0);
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
    let value = read(body, &mut |path| unknown = unknown.take().or_else(|| Some(describe(&path, true))));
    match unknown {
        // A misspelt key is the better explanation of a missing one.
        Some(field) if !matches!(value, Err(ReadError::Malformed(_))) => {
            Err(Invalid::new(field, "this key is not known; check its spelling and letter case").into())
        }
        _ => value,
    }
}

/// In a report an unknown key is a warning, given once for each kind of place, unless it is a slip for a known one.
pub fn read_report<N: DeserializeOwned>(body: &[u8]) -> Result<(ReportOf<N>, Vec<String>), ReadError> {
    let mut unknown = BTreeMap::new();
    let report = read(body, &mut |path| {
        if unknown.len() < MOST_UNKNOWN_KEYS {
            unknown.entry(describe(&path, false)).or_insert_with(|| describe(&path, true));
        }
    });
    DESCRIPTIONS.take();
    if !unknown.is_empty()
        && !matches!(report, Err(ReadError::Malformed(_)))
        && let Some(slip) = find_slip(&mut serde_json::Deserializer::from_slice(without_mark(body)))
    {
        return Err(slip.into());
    }
    Ok((report?, unknown.into_values().map(|field| format!("unknown key {field} was ignored")).collect()))
}

fn without_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body)
}

/// With a type of its own for each `on_unknown`, the parts that requests share would be compiled again for each.
fn read<T: DeserializeOwned>(body: &[u8], on_unknown: &mut dyn FnMut(Path)) -> Result<T, ReadError> {
    let body = without_mark(body);
    let text = str::from_utf8(body).map_err(|error| {
        let hint =
            if body.starts_with(b"\xFF\xFE") || body.starts_with(b"\xFE\xFF") { "; it looks like UTF-16" } else { "" };
        ReadError::Malformed(format!("the body is not UTF-8 at byte {}{hint}", error.valid_up_to()))
    })?;
    let is_object = text.trim_start().starts_with('{');
    let mut json = serde_json::Deserializer::from_str(text);
    renew_budget();
    if is_object
        && let Ok(value) = serde_ignored::deserialize(&mut json, on_unknown)
        && json.end().is_ok()
    {
        return Ok(value);
    }
    // Tracking the path is slow, so it is done only once something is known to be wrong.
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| ReadError::Malformed(format!("the body is not JSON: {error}")))?;
    renew_budget();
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
                list.shrink_to_fit();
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

/// One node's workloads. Those of all nodes are counted together, so that too many are refused before they are kept.
pub(super) fn workload_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<Vec<T>>, D::Error> {
    struct Counted<T>(T);

    impl<'de, T: Deserialize<'de>> Deserialize<'de> for Counted<T> {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            if PARSED_WORKLOADS.replace(PARSED_WORKLOADS.get() + 1) >= limits::WORKLOADS_PER_CLUSTER {
                renew_budget();
                let most = limits::WORKLOADS_PER_CLUSTER;
                return Err(de::Error::custom(format_args!("a cluster holds at most {most} workloads")));
            }
            T::deserialize(input).map(Self)
        }
    }
    Ok(long_list::<_, Counted<T>>(input)?.map(|list| list.into_iter().map(|counted| counted.0).collect()))
}

/// Nodes, workloads and queues.
pub(super) fn long_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<Bounded<T, { limits::LONG_LIST_ENTRIES }>>::deserialize(input)?.map(|list| list.0))
}
