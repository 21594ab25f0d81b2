//! Amounts as people type them in cells and flags: `64GB`, `64 GiB`, `1,5`, `1 200`.

use std::str::FromStr;

use super::quoted;
use crate::quantity::{Amount, is_bytes};

/// A bare number below this was hardly meant as bytes.
const FEWEST_LIKELY_BYTES: Amount = Amount::from_units(16 << 20);
const THOUSANDS_SPACES: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl FromStr for DecimalMark {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err("write point or comma".into()),
        }
    }
}

/// How to read `1,200` and `1.200`, each of which is a fraction in some countries and a thousand in others.
#[derive(Clone, Copy, Debug, Default)]
pub enum Convention {
    Known(DecimalMark),
    /// A point is a decimal point, and a comma is in doubt.
    #[default]
    LikelyPoint,
    Unknown,
}

/// A Quantity's suffix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(&'static str);

impl FromStr for Unit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const SUFFIXES: [&str; 12] = ["k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
        if let Some(fraction) = ["m", "u", "n"].into_iter().find(|fraction| *fraction == text) {
            return Ok(Self(fraction));
        }
        match text.to_lowercase().as_str() {
            "milli" | "millicores" | "mcpu" => Ok(Self("m")),
            "b" | "bytes" | "core" | "cores" | "cpu" | "cpus" | "vcpu" | "vcpus" | "count" => Ok(Self("")),
            unit => {
                let prefix = unit.strip_suffix('b').unwrap_or(unit);
                let suffix = SUFFIXES.into_iter().find(|suffix| suffix.eq_ignore_ascii_case(prefix));
                suffix.map(Self).ok_or_else(|| format!("{} is not a unit such as m, Mi, GiB or GB", quoted(text)))
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Typed {
    pub amount: Amount,
    unit: Option<Unit>,
}

impl Typed {
    /// `unit` applies to a number that has none of its own.
    pub fn read(text: &str, convention: Convention, unit: Option<Unit>) -> Result<Self, String> {
        let fault = |cause: &str| format!("{} {cause}", quoted(text));
        let (number, suffix) = split(text);
        if !number.contains(|c: char| c.is_ascii_digit()) {
            return Err(fault("is not an amount, such as 2, 500m, 64Gi or 64 GB"));
        }
        let number = plain_number(number, convention).map_err(fault)?;
        let (exponent, suffix) = split_exponent(suffix);
        let unit = match suffix.trim() {
            "" => unit,
            own => Some(own.parse().map_err(|cause| fault(&format!("is not an amount: {cause}")))?),
        };
        let number = match exponent.is_empty() || unit.is_none() {
            true => number + exponent,
            // A Quantity has an exponent or a suffix, but not both.
            false => (number + exponent).parse::<f64>().map_err(|_| fault("is not a number"))?.to_string(),
        };
        let amount = format!("{number}{}", unit.map_or("", |unit| unit.0)).parse::<Amount>();
        Ok(Self { amount: amount.map_err(|cause| fault(&cause.to_string()))?, unit })
    }

    /// A warning if it is of a resource in bytes and looks like a slip.
    pub fn doubt(&self, resource: &str, text: &str) -> Option<String> {
        let is_tiny = is_bytes(resource) && !self.amount.is_zero() && self.amount < FEWEST_LIKELY_BYTES;
        let digits = split(text).0;
        match self.unit.filter(|_| is_tiny) {
            Some(Unit("m")) => Some(format!("{resource} {text} means thousandths of a byte; did you mean {digits}Mi?")),
            None if is_tiny => Some(format!(
                "{resource} {text} has no unit, so it means bytes; did you mean {digits}Gi or {digits}Mi?"
            )),
            _ => None,
        }
    }
}

/// The decimal mark that a value proves its file to use.
pub fn evident_mark(text: &str) -> Option<DecimalMark> {
    let number = split(text).0;
    let (index, mark) = number.char_indices().rfind(|(_, c)| ".,".contains(*c))?;
    let is_decimal = number.matches(mark).count() == 1 && !may_be_thousands(&number[..index], &number[index + 1..]);
    is_decimal.then_some(if mark == ',' { DecimalMark::Comma } else { DecimalMark::Point })
}

fn may_be_thousands(before: &str, after: &str) -> bool {
    let before = before.trim_start_matches(['+', '-']);
    after.len() == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0')
}

fn split(text: &str) -> (&str, &str) {
    let text = text.trim();
    let in_number = |c: char| c.is_ascii_digit() || "+-.,".contains(c) || THOUSANDS_SPACES.contains(&c);
    let (number, suffix) = text.split_at(text.find(|c| !in_number(c)).unwrap_or(text.len()));
    (number.trim_end(), suffix)
}

fn split_exponent(suffix: &str) -> (&str, &str) {
    let Some(signed) = suffix.strip_prefix(['e', 'E']) else { return ("", suffix) };
    let digits = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    if rest.len() == digits.len() { ("", suffix) } else { suffix.split_at(suffix.len() - rest.len()) }
}

/// The number with a decimal point and no marks between thousands.
fn plain_number(number: &str, convention: Convention) -> Result<String, &'static str> {
    let decimal = match (evident_mark(number), convention) {
        (Some(mark), _) => Some(mark),
        _ if number.matches(['.', ',']).count() != 1 => None,
        (None, Convention::Known(mark)) => Some(mark),
        (None, Convention::LikelyPoint) if number.contains('.') => Some(DecimalMark::Point),
        _ => {
            return Err("could be a fraction or thousands; drop the mark between thousands, \
                        or for a table give --decimal point or --decimal comma");
        }
    };
    let parts = decimal.and_then(|mark| number.rsplit_once(if mark == DecimalMark::Comma { ',' } else { '.' }));
    let (whole, fraction) = parts.unwrap_or((number, ""));
    let groups: Vec<_> = whole.split(|c| c == '.' || c == ',' || THOUSANDS_SPACES.contains(&c)).collect();
    if groups[1..].iter().any(|group| !may_be_thousands(groups[0], group)) {
        return Err("is not a number: its digits are not grouped in threes");
    }
    Ok(format!("{}.{fraction}", groups.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, convention: Convention) -> Result<Amount, String> {
        Typed::read(text, convention, None).map(|typed| typed.amount)
    }

    #[test]
    fn what_people_type_equals_its_quantity() {
        let cases = [
            ("64GB", "64G"),
            ("64 GiB", "64Gi"),
            ("64\u{a0}gib", "64Gi"),
            ("1,5 TB", "1500G"),
            ("0,500", "500m"),
            ("500m", "500m"),
            ("8 cores", "8"),
            ("1 234,5", "1234.5"),
            ("1.234,5", "1234.5"),
            ("1,234.5", "1234.5"),
            ("1,048,576", "1Mi"),
            ("1.250", "1250m"),
            ("6,4E+01", "64"),
            ("6.4e1 GiB", "64Gi"),
            ("2E", "2E"),
        ];
        for (typed, quantity) in cases {
            assert_eq!(read(typed, Convention::LikelyPoint), Ok(quantity.parse().unwrap()), "{typed}");
        }
    }

    #[test]
    fn a_number_with_two_readings_needs_a_known_mark() {
        assert!(read("1,200", Convention::LikelyPoint).unwrap_err().contains("--decimal"));
        assert!(read("1.200", Convention::Unknown).unwrap_err().contains("--decimal"));
        assert_eq!(read("1,200", Convention::Known(DecimalMark::Comma)), Ok(Amount::from_milli(1200)));
        assert_eq!(read("1.200", Convention::Known(DecimalMark::Comma)), Ok(Amount::from_units(1200)));
    }

    #[test]
    fn what_is_no_amount_is_refused() {
        for text in
            ["", "n/a", "#REF!", "about 4", "-1", "1.2.3", "12 34", "2x16", "4 parsecs", "1e999 Gi", "1-2", "’5"]
        {
            assert!(read(text, Convention::LikelyPoint).is_err(), "{text}");
        }
    }
}
