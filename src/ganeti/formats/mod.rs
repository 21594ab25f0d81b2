//! Ganeti's files and notations. Each reader gives an inventory.

pub mod allocator;
pub mod dump;
mod json;
pub mod number;
pub mod save;
pub mod simulate;
pub mod table;

use foldhash::HashMap;

use super::inventory::Home;
use crate::model::Name;

fn without_byte_order_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Positions by name, for things whose names must be unique and fit to print.
struct Register {
    what: &'static str,
    positions: HashMap<Name, usize>,
}

impl Register {
    fn of(what: &'static str) -> Self {
        Self { what, positions: HashMap::default() }
    }

    fn enter(&mut self, name: &str) -> Result<Name, String> {
        let name = checked_name(name)?;
        match self.positions.insert(name.clone(), self.positions.len()) {
            None => Ok(name),
            Some(_) => Err(format!("{} {name:?} is listed twice", self.what)),
        }
    }

    fn find(&self, name: &str) -> Result<usize, String> {
        self.positions.get(name).copied().ok_or_else(|| format!("unknown {} {name:?}", self.what))
    }

    fn home(&self, primary: &str, secondary: Option<&str>) -> Result<Home, String> {
        if secondary == Some(primary) {
            return Err(format!("node {primary:?} is both the primary and the secondary"));
        }
        Ok(Home { primary: self.find(primary)?, secondary: secondary.map(|name| self.find(name)).transpose()? })
    }
}

fn checked_name(name: &str) -> Result<Name, String> {
    name.parse::<crate::wire::Name>().map(Into::into)
}
