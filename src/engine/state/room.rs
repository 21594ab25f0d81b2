//! Finds the nodes that may have room for a demand, 64 at a time.
//!
//! Amounts are reduced to 15-bit levels that keep their order, so a block of nodes is compared in a few vector
//! instructions. A level never hides a fit but may suggest a false one, so callers check exact amounts too.

use smallvec::SmallVec;
use wide::i16x32;

use super::{
    NodeId,
    need::Part,
    nodeset::{BLOCK, Bits, NodeSet},
};

const HALF: usize = BLOCK / 2;
/// A block costs less to compare than one node does to look up.
const BLOCKS_PER_UNIT: usize = 3;
const MOST_COUNTED_BLOCKS: usize = 160;

/// Seven bits of exponent and eight of mantissa. Nothing, and less than nothing, is zero.
pub fn level(milli: i128) -> i16 {
    if milli <= 0 {
        return 0;
    }
    let zeros = milli.leading_zeros();
    let mantissa = ((milli as u128) << zeros >> 119) as i16 & 0xff;
    ((128 - zeros) as i16) << 8 | mantissa
}

/// The order in which a scan visits a set's blocks and each block's nodes.
#[derive(Clone, Copy)]
pub struct ScanOrder {
    first_block: usize,
    stride: usize,
    rotation: u32,
}

impl ScanOrder {
    pub const IN_ORDER: Self = Self::from_block(0);

    pub const fn from_block(first_block: usize) -> Self {
        Self { first_block, stride: 1, rotation: 0 }
    }

    /// Neighbours tend to be alike (one rack, one model), so a sample jumps between blocks. The stride is a
    /// prime above any count of blocks, which makes the order visit each block once.
    pub fn scattered(random: u64) -> Self {
        Self { first_block: (random >> 32) as usize, stride: 1_000_003, rotation: random as u32 % BLOCK as u32 }
    }
}

#[derive(Clone, Default)]
pub struct RoomIndex {
    columns: Vec<Levels>,
}

#[derive(Clone, Default)]
struct Levels {
    blocks: Vec<[i16x32; 2]>,
    highest: Vec<i16>,
}

impl RoomIndex {
    pub fn grow(&mut self, columns: usize, nodes: usize) {
        self.columns.resize_with(columns, Levels::default);
        for levels in &mut self.columns {
            levels.blocks.resize(nodes.div_ceil(BLOCK), [i16x32::ZERO; 2]);
            levels.highest.resize(nodes.div_ceil(BLOCK), 0);
        }
    }

    pub fn set(&mut self, column: usize, node: NodeId, level: i16) {
        let levels = &mut self.columns[column];
        let block = &mut levels.blocks[node.index() / BLOCK];
        let highest = &mut levels.highest[node.index() / BLOCK];
        let former =
            std::mem::replace(&mut block[node.index() % BLOCK / HALF].as_mut_array()[node.index() % HALF], level);
        if level >= *highest {
            *highest = level;
        } else if former == *highest {
            *highest = block[0].max(block[1]).reduce_max();
        }
    }

    /// The nodes of `set` that may hold `parts`.
    pub fn scan<'a>(&'a self, set: &'a NodeSet, parts: &[Part], scan_order: ScanOrder) -> Scan<'a> {
        let count = set.blocks().max(1);
        Scan {
            words: set.words(),
            sought: parts.iter().map(|part| (&self.columns[part.column], part.level)).collect(),
            scan_order: ScanOrder {
                first_block: scan_order.first_block % count,
                stride: scan_order.stride % count,
                ..scan_order
            },
            visited: 0,
            found: Bits::default(),
        }
    }

    /// How many nodes a scan would give. In a very large set it is judged from some of the blocks.
    pub fn count(&self, set: &NodeSet, parts: &[Part]) -> usize {
        let sought: SmallVec<[_; 4]> = parts.iter().map(|part| (&self.columns[part.column], part.level)).collect();
        let stride = set.words().len().div_ceil(MOST_COUNTED_BLOCKS).max(1);
        let counted = set.words().iter().step_by(stride).map(|(block, word)| word & fitting(&sought, *block as usize));
        stride * counted.map(|word| word.count_ones() as usize).sum::<usize>()
    }

    /// About the amount that a node's level stands for.
    pub fn amount(&self, column: usize, node: NodeId) -> f32 {
        let (block, lane) = (&self.columns[column].blocks[node.index() / BLOCK], node.index() % BLOCK);
        // A level is the top of a float, with another bias.
        f32::from_bits((block[lane / HALF].as_array()[lane % HALF] as u32 + (126 << 8)) << 15)
    }

    /// The nodes of a block that have at least this level of one resource.
    pub fn at_least(&self, column: usize, block: u32, level: i16) -> u64 {
        fitting(&[(&self.columns[column], level)], block as usize)
    }
}

pub struct Scan<'a> {
    words: &'a [(u32, u64)],
    sought: SmallVec<[(&'a Levels, i16); 4]>,
    /// What is left of it.
    scan_order: ScanOrder,
    visited: usize,
    found: Bits,
}

impl Scan<'_> {
    /// The work done so far, in the units of a budget.
    pub fn cost(&self) -> usize {
        self.visited / BLOCKS_PER_UNIT
    }

    /// Goes on to the next block that has a fit.
    fn advance(&mut self) -> Option<Bits> {
        let (sought, scan_order) = (self.sought.as_slice(), &mut self.scan_order);
        while self.visited < self.words.len() {
            let (block, word) = self.words[scan_order.first_block];
            self.visited += 1;
            scan_order.first_block += scan_order.stride;
            if scan_order.first_block >= self.words.len() {
                scan_order.first_block -= self.words.len();
            }
            let word = word & fitting(sought, block as usize);
            if word != 0 {
                return Some(Bits::new(block, word, scan_order.rotation));
            }
        }
        None
    }
}

impl Iterator for Scan<'_> {
    type Item = NodeId;

    #[inline]
    fn next(&mut self) -> Option<NodeId> {
        self.found.next().or_else(|| {
            self.found = self.advance()?;
            self.found.next()
        })
    }
}

#[inline(always)]
fn fitting(sought: &[(&Levels, i16)], block: usize) -> u64 {
    if sought.iter().fold(false, |is_short, (levels, level)| is_short | (levels.highest[block] < *level)) {
        return 0;
    }
    let mut short = [i16x32::ZERO; 2];
    for (levels, level) in sought {
        let ([low, high], level) = (levels.blocks[block], i16x32::splat(*level));
        short = [short[0] | level.simd_gt(low), short[1] | level.simd_gt(high)];
    }
    !(u64::from(short[0].to_bitmask()) | u64::from(short[1].to_bitmask()) << HALF)
}
