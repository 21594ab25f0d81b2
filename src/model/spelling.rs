//! Tells a slip of the finger from another name.

const MOST_SLIPS: usize = 2;

/// How many letters were added, dropped, changed or swapped, whatever their case. `None` if it is more than two.
pub fn slips_between(typed: &str, known: &str) -> Option<usize> {
    let letters = |text: &str| text.chars().flat_map(char::to_lowercase).collect::<smallvec::SmallVec<[char; 32]>>();
    if typed.chars().count().abs_diff(known.chars().count()) > MOST_SLIPS {
        return None;
    }
    let (typed, known) = (letters(typed), letters(known));
    (0..=MOST_SLIPS).find(|slips| is_within(&typed, &known, *slips))
}

/// Linear in the names' length, where a full edit distance is quadratic, and a name meets thousands of others.
fn is_within(a: &[char], b: &[char], slips: usize) -> bool {
    let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    match (&a[shared..], &b[shared..]) {
        (a, b) if a.is_empty() || b.is_empty() => a.len().max(b.len()) <= slips,
        _ if slips == 0 => false,
        ([a1, a2, a @ ..], [b1, b2, b @ ..]) if (a1, a2) == (b2, b1) && is_within(a, b, slips - 1) => true,
        (a, b) => [(1, 1), (1, 0), (0, 1)].into_iter().any(|(i, j)| is_within(&a[i..], &b[j..], slips - 1)),
    }
}

#[cfg(test)]
mod tests {
    use super::slips_between;

    #[test]
    fn case_is_free_and_each_kind_of_slip_counts_once() {
        let typed = ["PARTIAL", "partal", "partiall", "parital", "pertial", "prtal", "aprtila", "part", "impartially"];
        let slips = [Some(0), Some(1), Some(1), Some(1), Some(1), Some(2), Some(2), None, None];
        assert_eq!(typed.map(|typed| slips_between(typed, "partial")), slips);
        assert_eq!(slips_between("BÜRO", "büro"), Some(0));
    }
}
