//! Giving each expected element an actual one of its own.
//!
//! Taking the first that fits is not enough: `[{}, {a: 1}]` has to match `[{a: 1}, {b: 2}]`. So an
//! element that finds all its candidates taken asks their holders to move, as in Kuhn's algorithm.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::Matcher;
use super::candidates::{Candidates, Mark};

/// The expected elements that are left without a partner when as many as possible have one.
pub(super) fn unpaired(expected: &[Matcher], items: &[Value]) -> Vec<usize> {
    let mut pairing = Pairing {
        expected,
        items,
        candidates: &Candidates::find(expected, items),
        holders: vec![None; items.len()],
        held: vec![None; expected.len()],
    };
    let (mut unpaired, mut search) = (pairing.take_free_items(), Search::default());
    unpaired.retain(|&newcomer| !pairing.make_room(newcomer, &mut search));
    unpaired.sort_unstable();
    unpaired
}

struct Pairing<'a> {
    expected: &'a [Matcher],
    items: &'a [Value],
    candidates: &'a Candidates,
    /// For each item, the expected element that has it.
    holders: Vec<Option<usize>>,
    /// For each expected element, its item.
    held: Vec<Option<usize>>,
}

/// Kept after a search that failed, since what it has seen can never lead to a free item.
#[derive(Default)]
struct Search {
    /// The expected element through which each item was reached.
    wanted_by: HashMap<usize, usize>,
    unseen: HashMap<Mark, Vec<usize>>,
}

impl Pairing<'_> {
    fn fits(&self, wanted: usize, item: usize) -> bool {
        self.expected[wanted].matches(&self.items[item])
    }

    /// Lets each take the first free item that fits, the choosiest first. Returns those that found none.
    fn take_free_items(&mut self) -> Vec<usize> {
        let mut waiting = Vec::from_iter(0..self.expected.len());
        waiting.sort_by_cached_key(|&wanted| self.candidates.of(wanted).1.len());
        let mut queues: HashMap<Mark, VecDeque<usize>> = HashMap::new();
        waiting.retain(|&wanted| {
            let (mark, all) = self.candidates.of(wanted);
            let is_free = |item: &usize| self.holders[*item].is_none();
            let queue = queues.entry(mark).or_insert_with(|| all.iter().copied().filter(is_free).collect());
            let place = queue.iter().position(|item| is_free(item) && self.fits(wanted, *item));
            let Some(item) = place.and_then(|place| queue.remove(place)) else { return true };
            (self.holders[item], self.held[wanted]) = (Some(wanted), Some(item));
            false
        });
        waiting
    }

    /// Looks for a chain of moves that ends at a free item, and makes them.
    fn make_room(&mut self, newcomer: usize, search: &mut Search) -> bool {
        let (mut asking, mut free) = (VecDeque::from([newcomer]), None);
        while let Some(wanted) = asking.pop_front().filter(|_| free.is_none()) {
            let (mark, all) = self.candidates.of(wanted);
            search.unseen.entry(mark).or_insert_with(|| all.to_vec()).retain(|&item| {
                if search.wanted_by.contains_key(&item) {
                    return false;
                } else if !self.fits(wanted, item) {
                    return true;
                }
                search.wanted_by.insert(item, wanted);
                match self.holders[item] {
                    Some(holder) => asking.push_back(holder),
                    None => free = Some(item),
                }
                false
            });
        }
        if free.is_none() {
            return false;
        }
        let Search { wanted_by, .. } = std::mem::take(search);
        while let Some(item) = free {
            let mover = wanted_by[&item];
            self.holders[item] = Some(mover);
            free = self.held[mover].replace(item);
        }
        true
    }
}
