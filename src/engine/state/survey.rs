//! A few shapes that stand for all that are in use, each for an equal part of the load. So a rare large one counts for
//! as much as many small ones.

use std::sync::Arc;

use super::{Need, State};

pub const SHAPES: usize = 8;
const SURVEYED_WORKLOADS: usize = 2048;

#[derive(Clone, Default)]
pub struct Survey {
    shapes: Vec<Arc<Need>>,
    changes_since: usize,
}

impl State {
    pub fn shapes_in_use(&self) -> &[Arc<Need>] {
        &self.survey.shapes
    }

    /// Only final changes count, so that a dry run or a refusal cannot alter a later choice.
    pub(super) fn update_survey(&mut self, changes: usize) {
        self.survey.changes_since += changes;
        if self.survey.changes_since <= (self.workload_ids.len() / 8).max(8) {
            return;
        }
        let sample = self.workloads.iter().step_by(self.workloads.len() / SURVEYED_WORKLOADS + 1).flatten();
        let mut sized: Vec<_> = sample.map(|entry| (self.size_of(&entry.need.primary), &entry.need)).collect();
        sized.sort_by(|a, b| b.0.total_cmp(&a.0));
        let part = sized.iter().map(|(size, _)| size).sum::<f32>() / SHAPES as f32;
        let (mut shapes, mut passed) = (Vec::new(), 0.0);
        for (size, need) in sized {
            passed += size;
            // Near the top of each part, because it is the large shapes that are hard to find room for.
            while shapes.len() < SHAPES && passed > (shapes.len() as f32 + 0.125) * part {
                shapes.push(need.clone());
            }
        }
        self.survey = Survey { shapes, changes_since: 0 };
    }
}
