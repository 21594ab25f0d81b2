//! What a queue has held over time. Between two changes the total is a straight line, so a line is all that is kept.

use super::{Resources, SortedMap, Time};
use crate::quantity::Amount;

const MINUTE: Time = 60_000;
const HOUR: Time = 60 * MINUTE;
const DAY: Time = 24 * HOUR;

/// For how long totals can be read to the minute, the hour and the day.
const RESOLUTIONS: [(Time, Time); 3] = [(2 * HOUR, MINUTE), (3 * DAY, HOUR), (400 * DAY, DAY)];

/// For each resource, what is held and what the total would have been at the epoch, in thousandths and milliseconds.
/// The products may wrap, and the sums that are read do not.
pub type Line = SortedMap<(i128, i128)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meter {
    pub line: Line,
    /// Each with the start of the minute in which it ended, oldest first.
    pub former: Vec<(Time, Line)>,
}

impl Meter {
    pub fn add(&mut self, change: &Resources, sign: i128, now: Time) {
        let minute = now - now.rem_euclid(MINUTE);
        if self.former.last().is_none_or(|(last, _)| *last < minute) {
            self.former.push((minute, self.line.clone()));
            self.thin(now);
        }
        for (name, amount) in change.iter().filter(|(_, amount)| !amount.is_zero()) {
            let (held, origin) = self.line.entry(name);
            *held += sign * amount.milli();
            *origin = origin.wrapping_sub((sign * amount.milli()).wrapping_mul(now.into()));
        }
    }

    /// In resource-seconds. `time` is the present, or comes from [`Self::readable`].
    pub fn total(&self, time: Time, now: Time) -> Resources {
        let former = self.former.iter().find(|(ended, _)| time < now && *ended >= time);
        let line = former.map_or(&self.line, |(_, line)| line).iter();
        let at = |(held, origin): &(i128, i128)| origin.wrapping_add(held.wrapping_mul(time.into())).max(0) / 1000;
        line.map(|(name, it)| (name.clone(), Amount::from_milli(at(it)))).collect::<Resources>().without_zeros()
    }

    /// The last moment up to `time` for which totals are exact. `None` if that is longer ago than they are kept.
    pub fn readable(time: Time, now: Time) -> Option<Time> {
        let floor = |step: Time| time - time.rem_euclid(step);
        let mut floors = RESOLUTIONS.iter().filter(|(kept, step)| now - floor(*step) <= *kept);
        if time >= now { Some(now) } else { floors.next().map(|(_, step)| floor(*step)) }
    }

    /// The total at the start of an hour or a day is on the first line that ended in it, or later.
    fn thin(&mut self, now: Time) {
        let mut previous = Time::MIN;
        self.former.retain(|(ended, _)| {
            let before = std::mem::replace(&mut previous, *ended);
            let step = RESOLUTIONS.iter().find(|(kept, _)| now - ended <= *kept).map(|(_, step)| *step);
            step.is_some_and(|step| before.div_euclid(step) < ended.div_euclid(step))
        });
    }
}
