//! The OpenAPI document, generated from the handlers. It is also the source of each route's query parameters, so what
//! is documented is what is enforced.

use std::sync::LazyLock;

use axum::{
    extract::MatchedPath,
    http::{Method, request::Parts},
};
use serde_json::{Value, json};
use utoipa::OpenApi;

use super::routes;
use crate::wire::{Code, Invalid, Problem};

#[derive(OpenApi)]
#[openapi(components(schemas(Problem, Code)))]
struct Components;

/// Like the requests themselves, they refuse unknown keys. Reports share the other parts, and only warn.
const PARTS_OF_REQUESTS: [&str; 4] = ["AddedNodes", "ClaimSelector", "Removal", "Tiered"];

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let mut document = json!(Components::openapi().merge_from(routes::all().into_parts().1));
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

/// The pattern, if it is one of the API's.
pub(super) fn route(pattern: &str) -> Option<&'static str> {
    DOCUMENT["paths"].as_object()?.get_key_value(pattern).map(|(pattern, _)| pattern.as_str())
}

/// A `?dryRun=true` that was ignored would commit.
pub(super) fn check_query(head: &Parts) -> Result<(), Invalid> {
    let Some(query) = head.uri.query() else { return Ok(()) };
    let method = if head.method == Method::HEAD { "get".into() } else { head.method.as_str().to_lowercase() };
    let pattern = head.extensions.get().map_or("", MatchedPath::as_str);
    let parameters = DOCUMENT["paths"][pattern][method]["parameters"].as_array().into_iter().flatten();
    let known: Vec<_> = parameters.filter(|it| it["in"] == "query").filter_map(|it| it["name"].as_str()).collect();
    let mut keys = query.split('&').filter_map(|pair| pair.split('=').next());
    match keys.find(|key| !key.is_empty() && !known.contains(key)) {
        Some(key) if known.is_empty() => Err(Invalid::new(key, "this route takes no query parameters")),
        Some(key) => Err(Invalid::new(key, format!("this query parameter is not one of: {}", known.join(", ")))),
        None => Ok(()),
    }
}
