//! A vector that grows a chunk at a time. Doubling one of 100,000 entries would stall a placement for milliseconds.

use std::ops::{Index, IndexMut};

const CHUNK: usize = 4096;

#[derive(Clone)]
pub struct Chunked<T>(Vec<Vec<T>>);

impl<T> Chunked<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.len())
    }

    pub fn push(&mut self, value: T) {
        match self.0.last_mut().filter(|last| last.len() < CHUNK) {
            Some(last) => last.push(value),
            None => self.0.push(vec![value]),
        }
    }

    pub fn pop(&mut self) {
        self.0.pop_if(|last| last.pop().is_some() && last.is_empty());
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten()
    }
}

impl<T> Index<usize> for Chunked<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.0[index / CHUNK][index % CHUNK]
    }
}

impl<T> IndexMut<usize> for Chunked<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.0[index / CHUNK][index % CHUNK]
    }
}
