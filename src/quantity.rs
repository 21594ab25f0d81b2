//! Exact amounts, and their text form: the Kubernetes Quantity.

use std::{fmt, str::FromStr};

use derive_more::{Add, Mul, Sub, Sum};

/// A number of thousandths. Input is capped at [`Amount::MAX`], which leaves room for an overcommit
/// ratio and for sums over millions of nodes inside 128 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Add, Sub, Mul, Sum)]
pub struct Amount(i128);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("is negative")]
    Negative,
    #[error("has no digits")]
    NoDigits,
    #[error("is not a quantity: write a number with at most one suffix, such as 500m, 2, 1.5Gi or 64G")]
    Malformed,
    #[error("is too large: the limit is 1e24")]
    TooLarge,
    #[error("has an exponent beyond ±{MAX_EXPONENT}")]
    AbsurdExponent,
    #[error("has more than {MAX_DIGITS} digits")]
    TooLong,
}

const MAX_EXPONENT: i32 = 400;
const MAX_DIGITS: usize = 128;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

pub fn is_bytes(resource: &str) -> bool {
    ["memory", "disk", "storage"].iter().any(|word| resource.ends_with(word)) || resource.starts_with("hugepages-")
}

impl Amount {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1000);
    pub const MAX: Self = Self(10_i128.pow(27));

    pub const fn from_milli(milli: i128) -> Self {
        Self(milli)
    }

    pub const fn from_units(units: i64) -> Self {
        Self(units as i128 * 1000)
    }

    pub const fn milli(self) -> i128 {
        self.0
    }

    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// The value in whole units, for ratios and display.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// Rounded, as people read an amount of this resource.
    pub fn in_words(self, resource: &str) -> String {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let trimmed = |value: f64, decimals: usize| {
            format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
        };
        let value = self.as_f64();
        if !is_bytes(resource) || self.is_zero() {
            return trimmed(value, if value < 100.0 { 3 } else { 1 });
        }
        let steps = ((value.log2() / 10.0) as usize).min(UNITS.len() - 1);
        let scaled = value / 1024_f64.powi(steps as i32);
        format!("{} {}", trimmed(scaled, if scaled < 10.0 { 2 } else { 1 }), UNITS[steps])
    }

    /// The difference, or zero if `other` is larger.
    pub fn less(self, other: Self) -> Self {
        Self((self.0 - other.0).max(0))
    }

    /// The product with a ratio, rounded down so that room is never overstated.
    pub fn scaled(self, ratio: Self) -> Self {
        Self(self.0 * ratio.0 / 1000)
    }
}

impl FromStr for Amount {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let text = text.trim();
        let negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') {
            return Err(QuantityError::Malformed);
        }
        match whole.len() + fraction.len() {
            0 => return Err(QuantityError::NoDigits),
            1..=MAX_DIGITS => {}
            _ => return Err(QuantityError::TooLong),
        }
        let (binary_steps, exponent) = read_suffix(suffix)?;
        // Nearly every amount is a small whole number of some unit, and a report holds hundreds of thousands.
        if let (Ok(units), "", 0, false) = (whole.parse::<u32>(), fraction, exponent, negative)
            && binary_steps <= 4
        {
            return Ok(Self((i128::from(units) * 1000) << (10 * binary_steps)));
        }
        let digits = whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0');
        let milli = evaluate(digits, binary_steps, exponent + 3 - fraction.len() as i32)?;
        if negative && milli > 0 { Err(QuantityError::Negative) } else { Ok(Self(milli)) }
    }
}

/// The powers of 1024 and of 10 that a suffix stands for.
fn read_suffix(suffix: &str) -> Result<(usize, i32), QuantityError> {
    if let Some(index) = ["", "m", "u", "n"].iter().position(|known| *known == suffix) {
        return Ok((0, -3 * index as i32));
    }
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Ok((index + 1, 0));
    }
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Ok((0, 3 * (index as i32 + 1)));
    }
    let exponent = suffix.strip_prefix(['e', 'E']).ok_or(QuantityError::Malformed)?;
    let magnitude = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    if magnitude.is_empty() || !magnitude.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(QuantityError::Malformed);
    }
    match exponent.parse::<i32>() {
        Ok(exponent) if (-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent) => Ok((0, exponent)),
        _ => Err(QuantityError::AbsurdExponent),
    }
}

/// `digits × 1024^binary_steps × 10^exponent`, rounded up. It works on decimal digits because the
/// product can pass 128 bits before the division brings it back.
fn evaluate(
    digits: impl DoubleEndedIterator<Item = u8>,
    binary_steps: usize,
    exponent: i32,
) -> Result<i128, QuantityError> {
    let factor = 1_u64 << (10 * binary_steps);
    let mut product = [0_u8; MAX_DIGITS + 20];
    let (mut length, mut carry) = (0, 0_u64);
    let mut digits = digits.rev();
    loop {
        match digits.next() {
            Some(digit) => carry += u64::from(digit) * factor,
            None if carry == 0 => break,
            None => {}
        }
        product[length] = (carry % 10) as u8;
        carry /= 10;
        length += 1;
    }
    let (dropped, kept) = product[..length].split_at((exponent.min(0).unsigned_abs() as usize).min(length));
    let mut milli = 0_i128;
    for digit in kept.iter().rev().copied().chain(std::iter::repeat_n(0, exponent.max(0) as usize)) {
        milli = milli * 10 + i128::from(digit);
        if milli > Amount::MAX.0 {
            return Err(QuantityError::TooLarge);
        }
    }
    milli += i128::from(dropped.iter().any(|digit| *digit != 0));
    if milli > Amount::MAX.0 { Err(QuantityError::TooLarge) } else { Ok(milli) }
}

impl Amount {
    /// The shortest exact form. Counts below a million stay plain, so that 1024 cores do not read as `1Ki`.
    fn number_and_suffix(self) -> (i128, &'static str) {
        let Some(units) = thousandth(self.0) else { return (self.0, "m") };
        if units < 1_000_000 {
            return (units, "");
        }
        let binary_steps = (units.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len());
        let binary = units >> (10 * binary_steps);
        let decimals = std::iter::successors(thousandth(units), |decimal| thousandth(*decimal));
        match decimals.zip(DECIMAL_SUFFIXES).last().unwrap_or((units, "")) {
            (decimal, _) if binary < decimal => (binary, BINARY_SUFFIXES[binary_steps - 1]),
            decimal => decimal,
        }
    }
}

/// If it is whole. Dividing 128 bits is a library call, and nearly every amount fits in 64.
fn thousandth(number: i128) -> Option<i128> {
    let quotient = i64::try_from(number).map_or_else(|_| number / 1000, |small| (small / 1000).into());
    (quotient * 1000 == number).then_some(quotient)
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, suffix) = self.number_and_suffix();
        let mut digits = itoa::Buffer::new();
        out.write_str(match i64::try_from(number) {
            Ok(small) => digits.format(small),
            Err(_) => digits.format(number),
        })?;
        out.write_str(suffix)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn milli(text: &str) -> Result<i128, QuantityError> {
        text.parse().map(Amount::milli)
    }

    #[test]
    fn every_form_is_read_exactly() {
        let cases = [
            ("500m", 500),
            ("+1.", 1000),
            (".5", 500),
            (" 2 ", 2000),
            ("-0", 0),
            ("1.5Gi", 1_610_612_736_000),
            ("0.001Ki", 1024),
            ("1E3", 1_000_000),
            ("1E", 10_i128.pow(21)),
            ("25e-1", 2500),
            ("9Ei", 9000 << 60),
            ("0e400", 0),
        ];
        for (text, expected) in cases {
            assert_eq!(milli(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn finer_input_rounds_up() {
        for (text, expected) in
            [("1n", 1), ("1001u", 2), ("1e-400", 1), ("1.0000000000000000000000000000000000001Ki", 1_024_001)]
        {
            assert_eq!(milli(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn each_fault_is_named() {
        use QuantityError::*;
        let cases = [
            ("-1n", Negative),
            ("Gi", NoDigits),
            (".", NoDigits),
            ("", NoDigits),
            ("1.1.M", Malformed),
            ("1K", Malformed),
            ("1 Gi", Malformed),
            ("1e", Malformed),
            ("1e3m", Malformed),
            ("3e9999999999", AbsurdExponent),
            ("1e25", TooLarge),
        ];
        for (text, expected) in cases {
            assert_eq!(milli(text), Err(expected), "{text}");
        }
    }

    #[test]
    fn output_is_short_and_small_counts_stay_plain() {
        for text in ["0", "1500m", "1024", "1536Mi", "64Gi", "200G", "1000001", "60Pi"] {
            assert_eq!(text.parse::<Amount>().unwrap().to_string(), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_written_reads_back(base in 0..1_000_000_i128, scale in 0..7_u32, radix in prop::sample::select(vec![1000_i128, 1024])) {
            let amount = Amount(base * radix.pow(scale));
            prop_assert_eq!(amount.to_string().parse(), Ok(amount));
        }

        #[test]
        fn fractions_of_binary_units_match_integer_arithmetic(whole in 0..1000_i128, micro in 0..1_000_000_i128, step in 0..6_usize) {
            let exact = (whole * 1_000_000 + micro) << (10 * (step + 1));
            prop_assert_eq!(milli(&format!("{whole}.{micro:06}{}", BINARY_SUFFIXES[step])), Ok((exact + 999) / 1000));
        }

        #[test]
        fn any_text_gives_an_error_or_an_amount_in_range(text in "[-+]?[0-9.]{0,140}[eEKMGimné]{0,2}[-+0-9]{0,12}") {
            if let Ok(amount) = text.parse::<Amount>() {
                prop_assert!((Amount::ZERO..=Amount::MAX).contains(&amount));
            }
        }
    }
}
