//! Serves the dashboard's files from the binary. They hold no data, so they need no token.

use axum::http::header;

use super::guard::{Public, Routes};

/// Only this origin's own files run, and no string can become markup, so a hostile name has no way to act.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal,)*) => {
        &[$((concat!("/dashboard/", $name), include_bytes!(concat!("../dashboard/", $name))),)*]
    };
}

const FILES: &[(&str, &[u8])] = files![
    "address.js",
    "api.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "load-bars.js",
    "main.js",
    "question.js",
    "styles/base.css",
    "styles/map.css",
    "styles/views.css",
    "token-prompt.js",
    "types.js",
    "vendor/LICENSE",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
    "verdict.js",
    "views/chart.js",
    "views/cluster.js",
    "views/failure.js",
    "views/fleet.js",
    "views/history.js",
    "views/labels.js",
    "views/ledger.js",
    "views/line.js",
    "views/maintenance.js",
    "views/map-keys.js",
    "views/map.js",
    "views/moves.js",
    "views/panel.js",
    "views/plan-answers.js",
    "views/plan-form.js",
    "views/plan-mistakes.js",
    "views/plan-request.js",
    "views/plan.js",
    "views/queues.js",
    "views/repair.js",
    "views/search.js",
    "views/selection.js",
    "views/tile.js",
    "views/trouble.js",
    "views/workloads.js",
    "widgets.js",
];

pub(super) fn add_to(routes: Routes) -> Routes {
    let page = add_file(routes, "/", "index.html", include_bytes!("../dashboard/index.html"));
    FILES.iter().fold(page, |routes, (path, content)| add_file(routes, path, path, content))
}

fn add_file(routes: Routes, path: &str, name: &str, content: &'static [u8]) -> Routes {
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        // After an upgrade, a cached module must not meet a new one.
        (header::CACHE_CONTROL, "no-cache"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    routes.page(path, async move |_: Public| (headers, content))
}
