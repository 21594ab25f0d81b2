//! Numbers in files and flags. They are bounded here so that no sum of them can overflow later.

use serde::{Deserialize, Deserializer, de::Error};

/// 64 PiB in MiB. A hundred million of them still add up in 64 bits.
pub const LARGEST: i64 = 1 << 36;
const LARGEST_RATIO: f64 = 1e6;

fn whole(number: f64, least: i64) -> Result<i64, String> {
    if number.fract() == 0.0 && (least as f64..=LARGEST as f64).contains(&number) {
        Ok(number as i64)
    } else {
        Err(format!("expected a whole number from {least} to {LARGEST}, found {number:?}"))
    }
}

fn bounded_ratio(number: f64) -> Result<f64, String> {
    if (0.0..=LARGEST_RATIO).contains(&number) {
        Ok(number)
    } else {
        Err(format!("expected a number from 0 to {LARGEST_RATIO}, found {number:?}"))
    }
}

fn parse(text: &str) -> Result<f64, String> {
    text.trim().parse().map_err(|_| format!("expected a number, found {text:?}"))
}

pub fn parse_size(text: &str) -> Result<i64, String> {
    whole(parse(text)?, 0)
}

/// What is free on a node that is overfull is negative.
pub fn parse_balance(text: &str) -> Result<i64, String> {
    whole(parse(text)?, -LARGEST)
}

pub fn parse_ratio(text: &str) -> Result<f64, String> {
    bounded_ratio(parse(text)?)
}

pub fn size<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    whole(f64::deserialize(input)?, 0).map_err(D::Error::custom)
}

pub fn optional_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<i64>, D::Error> {
    Option::deserialize(input)?.map(|number| whole(number, 0)).transpose().map_err(D::Error::custom)
}

pub fn ratio<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    bounded_ratio(f64::deserialize(input)?).map_err(D::Error::custom)
}

/// A figure that only a live node has to have, so it is judged once that is known.
pub fn live_figure(value: Option<&serde_json::Value>, may_be_negative: bool) -> Result<i64, String> {
    let value = value.ok_or("missing from a node that is not offline")?;
    let number = value.as_f64().ok_or_else(|| format!("expected a number, found {value}"))?;
    whole(number, if may_be_negative { -LARGEST } else { 0 })
}

/// A size on the command line, in MiB. `m`, `g`, `t` and `MiB` are binary; `M`, `G`, `T` and `MB` are decimal.
pub fn parse_with_unit(text: &str) -> Result<i64, String> {
    const MIB: i128 = 1 << 20;
    let (digits, unit) = text.trim().split_at(text.trim().bytes().take_while(u8::is_ascii_digit).count());
    let unit = unit.trim_start();
    let bytes = match if unit.len() == 1 { unit.to_owned() } else { unit.to_ascii_lowercase() }.as_str() {
        _ if digits.is_empty() => None,
        "" | "m" | "mib" => Some(MIB),
        "g" | "gib" => Some(MIB << 10),
        "t" | "tib" => Some(MIB << 20),
        "M" | "mb" => Some(1_000_000),
        "G" | "gb" => Some(1_000_000_000),
        "T" | "tb" => Some(1_000_000_000_000),
        _ => None,
    };
    let bytes =
        bytes.ok_or_else(|| format!("expected a whole number and a unit (m, g, t, M, G, T), found {text:?}"))?;
    whole((i128::from(parse_size(digits)?) * bytes / MIB) as f64, 0)
}

/// Halves round up, as they do in Ganeti's output.
pub fn decimal(number: f64, places: usize) -> String {
    format!("{:.places$}", number.next_up())
}

#[cfg(test)]
mod tests {
    use super::parse_with_unit;

    #[test]
    fn only_one_letter_units_tell_binary_from_decimal_by_case() {
        for (text, mib) in [("7", 7), ("1g", 1024), ("1G", 953), ("1gb", 953), ("2 GiB", 2048), ("1t", 1 << 20)] {
            assert_eq!(parse_with_unit(text), Ok(mib), "{text}");
        }
    }

    #[test]
    fn fractions_unknown_units_and_absurd_sizes_are_refused() {
        for text in ["1.5g", "1k", "g", "", "-1", "1é", "99999999999t", "99999999999999999999999999"] {
            assert!(parse_with_unit(text).is_err(), "{text}");
        }
    }
}
