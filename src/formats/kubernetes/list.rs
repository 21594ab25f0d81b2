//! The objects in a document, with its lists opened.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ADVICE, mirror::Json};
use crate::formats::{Error, document::Document};

const MOST_NESTED_LISTS: usize = 8;

pub(super) struct Item<'a> {
    document: &'a Document<'a>,
    pub kind: String,
    path: String,
    json: &'a str,
}

impl<'a> Json<'a> for Item<'a> {
    type Error = Error;

    fn parse<T: Deserialize<'a>>(&self) -> Result<T, Error> {
        self.document.parse(&self.path, self.json)
    }

    fn fault(&self, cause: String) -> Error {
        self.document.fault(&self.path, cause)
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    kind: Option<String>,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    metadata: Option<Paging>,
    message: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Paging {
    r#continue: Option<String>,
}

pub(super) fn items<'a>(document: &'a Document) -> Result<Vec<Item<'a>>, Error> {
    let mut found = Vec::new();
    open(Item { document, kind: String::new(), path: String::new(), json: &document.json }, 0, &mut found)?;
    Ok(found)
}

/// The API server leaves the kind out of a list's items, so `item.kind` is what their list implies.
fn open<'a>(item: Item<'a>, depth: usize, found: &mut Vec<Item<'a>>) -> Result<(), Error> {
    let Item { document, kind, path, json } = item;
    let (kind, prefix, members) = if json.starts_with('[') {
        (kind, path.clone(), document.parse(&path, json)?)
    } else {
        let envelope: Envelope = document.parse(&path, json)?;
        let kind = envelope.kind.unwrap_or(kind);
        if kind == "Status" {
            let message = envelope.message.unwrap_or_default();
            return Err(document.fault(&path, format!("this is an error from Kubernetes: {message}")));
        }
        if envelope.metadata.and_then(|paging| paging.r#continue).is_some_and(|token| !token.is_empty()) {
            return Err(document.fault(&path, format!("this is only one page of a list; {ADVICE}")));
        }
        match (kind.strip_suffix("List"), envelope.items) {
            (Some(kind), members) => (kind.into(), format!("{path}.items"), members.unwrap_or_default()),
            (None, Some(members)) => (String::new(), format!("{path}.items"), members),
            (None, _) if kind.is_empty() => return Err(document.fault(&path, "this object has no `kind`")),
            (None, _) => {
                found.push(Item { document, kind, path, json });
                return Ok(());
            }
        }
    };
    if depth > MOST_NESTED_LISTS {
        return Err(document.fault(&path, "lists are nested too deeply"));
    }
    members.into_iter().enumerate().try_for_each(|(index, member): (_, &RawValue)| {
        let path = format!("{}[{index}]", prefix.trim_start_matches('.'));
        open(Item { document, kind: kind.clone(), path, json: member.get() }, depth + 1, found)
    })
}
