//! A set of nodes, as the words of a bitmap that are in use.

use itertools::Itertools;

use super::NodeId;

/// The nodes of one word.
pub const BLOCK: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct NodeSet {
    /// Each with the number of its block, in ascending order.
    words: Vec<(u32, u64)>,
    len: usize,
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().sorted_unstable().dedup().for_each(|node| set.push(node));
        set
    }
}

impl NodeSet {
    /// Adds a node above all that it holds.
    pub fn push(&mut self, node: NodeId) {
        match self.words.last_mut() {
            Some((last, word)) if *last == block_of(node) => *word |= bit(node),
            _ => self.words.push((block_of(node), bit(node))),
        }
        self.len += 1;
    }

    pub fn set(&mut self, node: NodeId, present: bool) {
        if present == self.contains(node) {
            return;
        }
        let position = self.position_of(node);
        if self.find(block_of(node)).is_err() {
            self.words.insert(position, (block_of(node), 0));
        }
        self.words[position].1 ^= bit(node);
        self.len = if present { self.len + 1 } else { self.len - 1 };
        if self.words[position].1 == 0 {
            self.words.remove(position);
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let shared = self.words.iter().map(|&(block, word)| (block, word & other.word(block)));
        let words: Vec<_> = shared.filter(|(_, word)| *word != 0).collect();
        Self { len: words.iter().map(|(_, word)| word.count_ones() as usize).sum(), words }
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.words.iter().any(|&(block, word)| word & other.word(block) != 0)
    }

    /// Its first node in the block of `node` or a later one.
    pub fn first_around(&self, node: NodeId) -> Option<NodeId> {
        self.words[self.position_of(node)..].iter().find_map(|&(block, word)| Bits::new(block, word, 0).next())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn blocks(&self) -> usize {
        self.words.len()
    }

    pub fn words(&self) -> &[(u32, u64)] {
        &self.words
    }

    /// Which of the set's words holds the node, or would come next.
    pub fn position_of(&self, node: NodeId) -> usize {
        self.find(block_of(node)).unwrap_or_else(|next| next)
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.word(block_of(node)) & bit(node) != 0
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.words.iter().flat_map(|&(block, word)| Bits::new(block, word, 0))
    }

    /// Returns how many of them it held.
    pub fn remove(&mut self, nodes: impl IntoIterator<Item = NodeId>) -> usize {
        self.clear(nodes.into_iter().map(|node| (block_of(node), bit(node))))
    }

    pub fn subtract(&mut self, other: &Self) -> usize {
        self.clear(other.words.iter().copied())
    }

    fn clear(&mut self, words: impl Iterator<Item = (u32, u64)>) -> usize {
        let before = self.len;
        for (block, gone) in words {
            if let Ok(position) = self.find(block) {
                let word = &mut self.words[position].1;
                self.len -= (*word & gone).count_ones() as usize;
                *word &= !gone;
            }
        }
        before - self.len
    }

    /// Keeps the bits that `keep` gives for each block and its word. Returns how many nodes that takes out.
    pub fn retain_words(&mut self, mut keep: impl FnMut(u32, u64) -> u64) -> usize {
        let before = std::mem::take(&mut self.len);
        for (block, word) in self.words.iter_mut().filter(|(_, word)| *word != 0) {
            *word &= keep(*block, *word);
            self.len += word.count_ones() as usize;
        }
        before - self.len
    }

    pub fn word(&self, block: u32) -> u64 {
        self.find(block).map_or(0, |position| self.words[position].1)
    }

    fn find(&self, block: u32) -> Result<usize, usize> {
        match self.words.get(block as usize) {
            Some((dense, _)) if *dense == block => Ok(block as usize),
            _ => self.words.binary_search_by_key(&block, |(block, _)| *block),
        }
    }
}

fn block_of(node: NodeId) -> u32 {
    node.0 / BLOCK as u32
}

pub fn bit(node: NodeId) -> u64 {
    1 << (node.0 % BLOCK as u32)
}

/// The nodes of one word.
#[derive(Default)]
pub struct Bits {
    word: u64,
    base: u32,
    first: u32,
}

impl Bits {
    /// From bit `first` up, and then around.
    pub fn new(block: u32, word: u64, first: u32) -> Self {
        Self { word: word.rotate_right(first), base: block * BLOCK as u32, first }
    }
}

impl Iterator for Bits {
    type Item = NodeId;

    #[inline]
    fn next(&mut self) -> Option<NodeId> {
        (self.word != 0).then(|| {
            let bit = (self.word.trailing_zeros() + self.first) % BLOCK as u32;
            self.word &= self.word - 1;
            NodeId(self.base + bit)
        })
    }
}
