//! The OpenAPI document, generated from the handlers. It is also the source of each route's roles and query
//! parameters, so what is documented is what is enforced.

use std::sync::LazyLock;

use axum::http::Method;
use clap::ValueEnum;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::routes;
use crate::config::Role;

pub(super) struct Operation {
    /// Any one of them is enough. Empty is public.
    pub roles: Vec<Role>,
    pub query: Vec<&'static str>,
}

/// Like the requests themselves, they refuse unknown keys. Reports share the other parts, and only warn.
const PARTS_OF_REQUESTS: [&str; 4] = ["AddedNodes", "Removal", "Selector", "Tiered"];

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut document = json!(routes::api().into_openapi());
    document["info"] = json!({
        "title": "Plimsoll",
        "version": env!("CARGO_PKG_VERSION"),
        "description": "Every workload that is placed comes with the node where it will restart if its node, rack or zone is lost.",
    });
    let description =
        "Needed once the server has tokens. Each operation names the roles that may call it; `admin` may call all.";
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer", "description": description}});
    let problem = json!({
        "description": "A problem. A 4xx has changed nothing; a 503 may have committed.",
        "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
    });
    for operation in operations(&mut document) {
        operation["responses"]["4XX"] = problem.clone();
        operation["responses"]["503"] = problem.clone();
        let parameters = operation.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten();
        for parameter in parameters.filter(|parameter| parameter["in"] != "query") {
            parameter["schema"] = json!({"$ref": "#/components/schemas/Name"});
        }
    }
    for (name, schema) in document["components"]["schemas"].as_object_mut().into_iter().flatten() {
        if name.ends_with("Request") || PARTS_OF_REQUESTS.contains(&name.as_str()) {
            schema["additionalProperties"] = false.into();
        }
    }
    document
});

/// The document as one server enforces it: without tokens, every route also takes a caller who has none.
pub(super) fn document(has_tokens: bool) -> Value {
    let mut document = DOCUMENT.clone();
    let requirements = operations(&mut document).filter_map(|operation| operation.get_mut("security")?.as_array_mut());
    requirements.filter(|_| !has_tokens).for_each(|alternatives| alternatives.push(json!({})));
    document
}

fn operations(document: &mut Value) -> impl Iterator<Item = &mut Value> {
    let items = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    items.filter_map(Value::as_object_mut).flat_map(|item| item.values_mut())
}

static OPERATIONS: LazyLock<HashMap<&str, Vec<(Method, Operation)>>> = LazyLock::new(|| {
    let entries = |value: &'static Value| value.as_object().into_iter().flatten();
    let by_path = entries(&DOCUMENT["paths"]).map(|(path, item)| {
        let methods = entries(item)
            .filter_map(|(method, operation)| Some((method.to_uppercase().parse().ok()?, read(path, operation))));
        (path.as_str(), methods.collect())
    });
    by_path.collect()
});

fn read(path: &str, operation: &'static Value) -> Operation {
    let list = |value: &'static Value| value.as_array().into_iter().flatten();
    let names = list(&operation["security"]).flat_map(|requirement| list(&requirement["token"]));
    let mut roles: Vec<_> = names.filter_map(|name| Role::from_str(name.as_str()?, false).ok()).collect();
    if roles.is_empty() && path.starts_with("/v1/") {
        roles.push(Role::Admin);
    }
    let query = list(&operation["parameters"]).filter(|parameter| parameter["in"] == "query");
    Operation { roles, query: query.filter_map(|parameter| parameter["name"].as_str()).collect() }
}

/// The route's pattern, and the operation if it takes this method.
pub(super) fn find(pattern: &str, method: &Method) -> Option<(&'static str, Option<&'static Operation>)> {
    let (pattern, operations) = OPERATIONS.get_key_value(pattern)?;
    let method = if method == Method::HEAD { &Method::GET } else { method };
    Some((pattern, operations.iter().find(|(known, _)| known == method).map(|(_, operation)| operation)))
}
