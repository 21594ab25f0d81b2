//! A few shapes that stand for all that are in use.

use std::sync::Arc;

use itertools::Itertools;

use super::{Need, Part, State, WorkloadEntry};

pub const SHAPES: usize = 8;
pub const DEVICE_SHAPES: usize = 16;
const SURVEYED_WORKLOADS: usize = 2048;
/// Costs are remembered for this many shapes, in clusters that are not ranked by a sample.
const COSTED_SHAPES: usize = 96;
const COSTED_NODES: usize = 4096;

/// A number for each of the shapes that take devices.
pub type Lanes = [f32; DEVICE_SHAPES];

#[derive(Clone, Default)]
pub struct Survey {
    /// Each stands for an equal part of the load, so a rare large one counts for as much as many small ones.
    shapes: Vec<Arc<Need>>,
    on_devices: Option<Arc<DeviceSurvey>>,
    changes_since: usize,
    costs: Vec<(Arc<Need>, Costs)>,
}

/// By node, a cost that follows from this survey, after the node's version at the time. Zero is no version.
pub type Costs = Vec<(u32, f32)>;

/// Shapes that take the device resource of which most is in use. Each stands for an equal number of workloads.
pub struct DeviceSurvey {
    pub column: usize,
    pub amounts: Lanes,
    /// Of each device, in ascending order.
    pub shares: Lanes,
    pub companions: Vec<Companion>,
}

/// Another resource that those shapes take.
pub struct Companion {
    pub column: usize,
    pub amounts: Lanes,
    /// How much of the devices goes with a unit of it: for each shape, and over all workloads.
    pub ratios: Lanes,
    pub mean_ratio: f32,
}

impl State {
    pub fn shapes_in_use(&self) -> &[Arc<Need>] {
        &self.survey.shapes
    }

    pub fn device_survey(&self) -> Option<&DeviceSurvey> {
        self.survey.on_devices.as_deref()
    }

    /// Lends `work` what is remembered for a shape, which may be too short to hold anything.
    pub fn with_costs(&mut self, need: &Arc<Need>, work: impl FnOnce(&Self, &mut Costs)) {
        let all = &mut self.survey.costs;
        let known =
            all.iter().position(|(own, _)| Arc::ptr_eq(own, need)).or((all.len() >= COSTED_SHAPES).then_some(0));
        let known = known.map(|index| all.remove(index)).filter(|(own, _)| Arc::ptr_eq(own, need));
        let mut costs = known.map(|(_, costs)| costs).unwrap_or_default();
        costs.resize(if self.nodes.len() <= COSTED_NODES { self.nodes.len() } else { 0 }, (0, 0.0));
        work(self, &mut costs);
        self.survey.costs.push((need.clone(), costs));
    }

    /// Lower is better: by how much a part adds to what the shapes in use cannot take of one device, and then what it
    /// leaves there.
    pub fn sliver_growth(&self, part: &Part, vacant: i32) -> (i32, i32) {
        let survey = self.device_survey().filter(|survey| survey.column == part.column);
        let sliver =
            |left: i32| survey.map_or(0, |it| it.shares.iter().filter(|it| **it > left as f32).count() as i32 * left);
        (sliver(vacant - part.share()) - sliver(vacant), vacant)
    }

    pub fn sample(&self) -> impl Iterator<Item = &WorkloadEntry> {
        self.workloads.iter().step_by(self.workloads.len() / SURVEYED_WORKLOADS + 1).flatten()
    }

    /// Only final changes count, so that a dry run or a refusal cannot alter a later choice.
    pub(super) fn update_survey(&mut self, changes: usize) {
        self.survey.changes_since += changes;
        if self.survey.changes_since <= (self.workload_ids.len() / 8).max(8) {
            return;
        }
        let mut sized: Vec<_> = self.sample().map(|entry| (self.size_of(&entry.need.primary), &entry.need)).collect();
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
        self.survey = Survey { shapes, on_devices: self.survey_devices().map(Arc::new), ..Survey::default() };
    }

    fn survey_devices(&self) -> Option<DeviceSurvey> {
        let columns = self.ledger.columns.iter().enumerate();
        let in_use = columns.clone().filter(|(_, it)| it.workloads > 0 && self.policy.is_device(&it.name));
        let (column, _) = in_use.max_by_key(|(_, it)| it.workloads)?;
        let amount = |need: &Need, column| need.primary.amount(column, false) as f32;
        let needs = self.sample().map(|entry| &*entry.need).filter(|need| amount(need, column) > 0.0);
        let sizes = |need: &Need| Vec::from_iter(need.primary.on(false).iter().map(|part| part.amount));
        let mut needs = needs.collect_vec();
        needs.sort_by_cached_key(|need| (need.primary.amount(column, false), sizes(need)));
        needs.first()?;
        let lanes = |column| -> Lanes {
            std::array::from_fn(|lane| amount(needs[(2 * lane + 1) * needs.len() / (2 * DEVICE_SHAPES)], column))
        };
        let (amounts, total) = (lanes(column), |column| needs.iter().map(|need| amount(need, column)).sum::<f32>());
        let others = columns.map(|(other, _)| other).filter(|other| *other != column && total(*other) > 0.0);
        let companions = others.map(|other| {
            let own = lanes(other);
            let ratios = std::array::from_fn(|lane| amounts[lane] / own[lane].max(1e-3));
            Companion { column: other, amounts: own, ratios, mean_ratio: total(column) / total(other) }
        });
        let shares = amounts.map(|amount| amount.min(crate::model::WHOLE_DEVICE as f32));
        Some(DeviceSurvey { column, amounts, shares, companions: companions.collect() })
    }
}
