//! Amounts as people type them in cells and flags: `64GB`, `64 GiB`, `1,5`, `1 200`.

use std::{borrow::Cow, str::FromStr};

use super::quoted;
use crate::quantity::{Amount, is_bytes};

/// A bare number below this was hardly meant as bytes.
const FEWEST_LIKELY_BYTES: Amount = Amount::from_units(16 << 20);
/// A bare number that comes to this much is in a smaller unit than its column claims.
const MOST_LIKELY_MEMORY: Amount = Amount::from_units(32 << 40);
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
#[derive(Clone, Copy, Debug)]
pub enum Convention {
    Known(DecimalMark),
    /// As on a command line: a point is a decimal point, and a comma is in doubt.
    LikelyPoint,
    /// The writer has no fractions, so either mark is between thousands.
    WholeNumbers,
    Unknown,
}

/// A Quantity's suffix, or `GB` or the like, whose size depends on what it measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    of_memory: &'static str,
    of_others: &'static str,
}

impl Unit {
    pub const MILLI: Self = Self::exactly("m");
    pub const MIB: Self = Self::exactly("Mi");

    const fn exactly(suffix: &'static str) -> Self {
        Self { of_memory: suffix, of_others: suffix }
    }

    /// Whether it is one that only bytes are measured in.
    pub fn is_of_bytes(self) -> bool {
        self.of_memory.ends_with('i')
    }

    fn suffix(self, resource: &str) -> &'static str {
        if resource.ends_with("memory") || resource.starts_with("hugepages-") { self.of_memory } else { self.of_others }
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const PREFIXES: [(&str, &str); 6] =
            [("k", "Ki"), ("M", "Mi"), ("G", "Gi"), ("T", "Ti"), ("P", "Pi"), ("E", "Ei")];
        if let Some(fraction) = ["m", "u", "n"].into_iter().find(|fraction| *fraction == text) {
            return Ok(Self::exactly(fraction));
        }
        let lower = text.to_lowercase();
        let unit = match lower.as_str() {
            "milli" | "millicores" | "mcpu" => return Ok(Self::MILLI),
            "b" | "bytes" | "core" | "cores" | "cpu" | "cpus" | "vcpu" | "vcpus" | "count" => {
                return Ok(Self::exactly(""));
            }
            "mo" | "мб" | "mbyte" | "megabytes" => "mb",
            "go" | "гб" | "gbyte" | "gigabytes" => "gb",
            other => other,
        };
        let prefix = unit.strip_suffix('b').unwrap_or(unit);
        let found = PREFIXES.into_iter().find_map(|(decimal, binary)| match prefix.eq_ignore_ascii_case(decimal) {
            true if prefix == unit => Some(Self::exactly(decimal)),
            true => Some(Self { of_memory: binary, of_others: decimal }),
            false => prefix.eq_ignore_ascii_case(binary).then_some(Self::exactly(binary)),
        });
        found.ok_or_else(|| format!("{} is not a unit such as m, Mi, GiB or GB", quoted(text)))
    }
}

/// An amount of a resource. `column_unit` applies to a number that has none of its own.
pub fn read(text: &str, resource: &str, convention: Convention, column_unit: Option<Unit>) -> Result<Amount, String> {
    let fault = |cause: &str| format!("{} {cause}", quoted(text));
    let plain = half_width(text);
    let (digits, suffix) = split(&plain);
    if !digits.contains(|c: char| c.is_ascii_digit()) {
        return Err(fault("is not an amount, such as 2, 500m, 64Gi or 64 GB"));
    }
    let (exponent, suffix) = split_exponent(suffix);
    // Nobody groups the digits before an exponent, so a mark there is the decimal one.
    let number = match !exponent.is_empty() && digits.matches(['.', ',']).count() == 1 {
        true => digits.replace(',', "."),
        false => plain_number(digits, convention).map_err(fault)?,
    };
    let own_unit = Some(suffix.trim()).filter(|own| !own.is_empty()).map(str::parse::<Unit>);
    let own_unit = own_unit.transpose().map_err(|cause| fault(&format!("is not an amount: {cause}")))?;
    let unit = own_unit.or(column_unit);
    let number = match exponent.is_empty() || unit.is_none() {
        true => number + exponent,
        // A Quantity has an exponent or a suffix, but not both.
        false => (number + exponent).parse::<f64>().map_err(|_| fault("is not a number"))?.to_string(),
    };
    let amount = format!("{number}{}", unit.map_or("", |unit| unit.suffix(resource))).parse::<Amount>();
    let amount = amount.map_err(|cause| fault(&cause.to_string()))?;
    let is_tiny = is_bytes(resource) && !amount.is_zero() && amount < FEWEST_LIKELY_BYTES;
    match unit {
        None if is_tiny => Err(fault(&format!(
            "has no unit; write {digits}GiB or {digits}MiB, or for a table give --unit {resource}=GiB or the like"
        ))),
        Some(Unit::MILLI) if is_tiny => Err(fault(&format!("is in thousandths of a byte; write {digits}MiB"))),
        Some(_) if own_unit.is_none() && resource == "memory" && amount >= MOST_LIKELY_MEMORY => Err(fault(&format!(
            "is {} in its column's unit; correct the unit in the header, or write it in the cell",
            amount.in_words(resource)
        ))),
        _ => Ok(amount),
    }
}

/// Whether it is a number, with or without a unit.
pub fn is_amount(text: &str) -> bool {
    read(text, "", Convention::WholeNumbers, None).is_ok()
}

/// Whether it is a number with a unit of bytes.
pub fn is_size(text: &str) -> bool {
    is_amount(text) && split(text).1.trim().parse().is_ok_and(Unit::is_of_bytes)
}

/// East Asian keyboards type digits and letters in wide forms.
fn half_width(text: &str) -> Cow<'_, str> {
    let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((u32::from(c) - 0xfee0) as u8) } else { c };
    if text.is_ascii() { text.into() } else { text.chars().map(narrow).collect() }
}

/// The decimal mark that a value proves its file to use.
pub fn evident_mark(text: &str) -> Option<DecimalMark> {
    let number = split(text).0;
    let (index, mark) = number.char_indices().rfind(|(_, c)| ".,".contains(*c))?;
    let is_repeated = number.matches(mark).count() > 1;
    if !is_repeated && may_be_thousands(&number[..index], &number[index + 1..]) {
        return None;
    }
    // A number has one decimal mark at most, so a repeated mark is the other one.
    Some(if (mark == ',') != is_repeated { DecimalMark::Comma } else { DecimalMark::Point })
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
        (None, Convention::WholeNumbers) => None,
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
        super::read(text, "cpu", convention, None)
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
            ("６４", "64"),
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
    fn a_gigabyte_is_binary_only_of_memory() {
        let cases = [
            ("64GB", "memory", "64Gi"),
            ("512 mb", "memory", "512Mi"),
            ("1,5 TB", "memory", "1536Gi"),
            ("64 Go", "memory", "64Gi"),
            ("64G", "memory", "64G"),
            ("64GB", "disk", "64G"),
        ];
        for (typed, resource, quantity) in cases {
            let amount = super::read(typed, resource, Convention::Unknown, None);
            assert_eq!(amount, Ok(quantity.parse().unwrap()), "{typed} of {resource}");
        }
    }

    #[test]
    fn a_mark_before_an_exponent_is_decimal_in_any_file() {
        for text in ["4.000E+03", "4,000E+03"] {
            assert_eq!(
                super::read(text, "cpu", Convention::WholeNumbers, Some(Unit::MILLI)),
                Ok(Amount::from_units(4))
            );
        }
    }

    #[test]
    fn bytes_in_a_unit_that_nobody_means_are_refused() {
        let read = |text, unit: &str| super::read(text, "memory", Convention::Unknown, unit.parse().ok());
        assert!(read("64", "").unwrap_err().contains("has no unit"));
        assert!(read("512m", "").unwrap_err().contains("write 512MiB"));
        assert!(read("65536", "GB").unwrap_err().contains("is 64 TiB"));
        assert_eq!((read("0", ""), read("64 B", "")), (Ok(Amount::ZERO), Ok(Amount::from_units(64))));
        assert_eq!(read("68719476736", ""), read("64", "GB"));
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
