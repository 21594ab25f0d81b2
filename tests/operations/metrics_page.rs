//! Reads one scrape of `/metrics`.

use crate::support::Api;

pub struct MetricsPage(pub String);

impl MetricsPage {
    pub fn of(api: &Api) -> Self {
        Self(api.get("/metrics").expect(200).as_str().unwrap().to_owned())
    }

    /// `series` is a name without the program's prefix, with its labels as they are written.
    pub fn value(&self, series: &str) -> Option<f64> {
        let start = format!("plimsoll_{series} ");
        self.0.lines().find_map(|line| line.strip_prefix(&start)).map(|value| value.parse().unwrap())
    }
}
