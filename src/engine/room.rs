//! Finds the nodes that may have room for a demand, 64 at a time.
//!
//! Amounts are reduced to 15-bit levels that keep their order, so a block of nodes is compared in a few vector
//! instructions. A level never hides a fit but may suggest a false one, so callers check exact amounts too.

use super::{NodeId, need::Part};

const BLOCK: usize = 64;

/// Seven bits of exponent and eight of mantissa. Nothing, and less than nothing, is zero.
pub(super) fn level(milli: i128) -> i16 {
    if milli <= 0 {
        return 0;
    }
    let zeros = milli.leading_zeros();
    let mantissa = ((milli as u128) << zeros >> 119) as i16 & 0xff;
    ((128 - zeros) as i16) << 8 | mantissa
}

/// A set of nodes, as the non-zero words of a bitmap.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeSet {
    words: Vec<(u32, u64)>,
    len: usize,
}

impl NodeSet {
    pub fn from_ascending(nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let mut set = Self::default();
        for node in nodes {
            let (block, bit) = (node / BLOCK as u32, 1 << (node % BLOCK as u32));
            match set.words.last_mut() {
                Some((last, word)) if *last == block => *word |= bit,
                _ => set.words.push((block, bit)),
            }
            set.len += 1;
        }
        set
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn blocks(&self) -> usize {
        self.words.len()
    }

    pub fn contains(&self, node: NodeId) -> bool {
        let block = node / BLOCK as u32;
        let position = match self.words.get(block as usize) {
            Some((dense, _)) if *dense == block => Ok(block as usize),
            _ => self.words.binary_search_by_key(&block, |(block, _)| *block),
        };
        position.is_ok_and(|position| self.words[position].1 >> (node % BLOCK as u32) & 1 == 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.words.iter().flat_map(|&(block, word)| Bits { word, base: block * BLOCK as u32, rotation: 0 })
    }
}

struct Bits {
    word: u64,
    base: NodeId,
    rotation: u32,
}

impl Iterator for Bits {
    type Item = NodeId;

    fn next(&mut self) -> Option<NodeId> {
        (self.word != 0).then(|| {
            let bit = (self.word.trailing_zeros() + self.rotation) % BLOCK as u32;
            self.word &= self.word - 1;
            self.base + bit
        })
    }
}

/// The order in which a scan visits a set's blocks and each block's nodes.
#[derive(Clone, Copy)]
pub(super) struct Route {
    first_block: usize,
    stride: usize,
    rotation: u32,
}

impl Route {
    pub const IN_ORDER: Self = Self::from_block(0);

    pub const fn from_block(first_block: usize) -> Self {
        Self { first_block, stride: 1, rotation: 0 }
    }

    /// Neighbours tend to be alike (one rack, one model), so a sample jumps between blocks. The stride is a
    /// prime above any count of blocks, which makes the route visit each block once.
    pub fn scattered(random: u64) -> Self {
        Self { first_block: (random >> 32) as usize, stride: 1_000_003, rotation: random as u32 % BLOCK as u32 }
    }
}

#[derive(Clone, Default)]
pub(super) struct RoomIndex {
    columns: Vec<Levels>,
}

#[derive(Clone, Default)]
struct Levels {
    blocks: Vec<[i16; BLOCK]>,
    highest: Vec<i16>,
}

impl RoomIndex {
    pub fn grow(&mut self, columns: usize, nodes: usize) {
        self.columns.resize_with(columns, Levels::default);
        for levels in &mut self.columns {
            levels.blocks.resize(nodes.div_ceil(BLOCK), [0; BLOCK]);
            levels.highest.resize(nodes.div_ceil(BLOCK), 0);
        }
    }

    pub fn set(&mut self, column: usize, node: NodeId, level: i16) {
        let levels = &mut self.columns[column];
        let block = &mut levels.blocks[node as usize / BLOCK];
        let highest = &mut levels.highest[node as usize / BLOCK];
        let former = std::mem::replace(&mut block[node as usize % BLOCK], level);
        if level >= *highest {
            *highest = level;
        } else if former == *highest {
            *highest = block.iter().copied().fold(0, i16::max);
        }
    }

    /// The nodes of `set` that may hold `parts`.
    pub fn scan<'a>(&'a self, set: &'a NodeSet, parts: &'a [Part], route: Route) -> impl Iterator<Item = NodeId> + 'a {
        let count = set.words.len().max(1);
        let (mut position, stride) = (route.first_block % count, route.stride % count);
        (0..set.words.len()).flat_map(move |_| {
            let (block, word) = set.words[position];
            position += stride;
            if position >= count {
                position -= count;
            }
            let word = (word & self.fitting(block as usize, parts)).rotate_right(route.rotation);
            Bits { word, base: block * BLOCK as u32, rotation: route.rotation }
        })
    }

    #[inline]
    fn fitting(&self, block: usize, parts: &[Part]) -> u64 {
        if parts.iter().any(|part| self.columns[part.column].highest[block] < part.level) {
            return 0;
        }
        let mut fits = [1_u8; BLOCK];
        for part in parts {
            for (fit, level) in fits.iter_mut().zip(&self.columns[part.column].blocks[block]) {
                *fit &= u8::from(*level >= part.level);
            }
        }
        // The multiplication gathers the low bits of eight bytes into the top byte.
        let gather = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        fits.as_chunks().0.iter().enumerate().fold(0, |word, (index, bytes)| word | gather(bytes) << (8 * index))
    }
}
