//! Pairs each expected element with a different actual item: maximum bipartite matching.
//!
//! Taking the first item that fits is not enough: `[{}, {a: 1}]` has to match `[{a: 1}, {b: 2}]`. So when all
//! of an element's candidates are taken, this searches for an augmenting path, as in Kuhn's algorithm.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::Matcher;
use super::candidates::{Candidates, Feature};

/// The expected elements that are left without a partner when as many as possible have one.
pub(super) fn unpaired(expected: &[Matcher], items: &[Value]) -> Vec<usize> {
    let mut pairing = Pairing {
        expected,
        items,
        candidates: &Candidates::find(expected, items),
        element_of: vec![None; items.len()],
        item_of: vec![None; expected.len()],
    };
    let (mut unpaired, mut search) = (pairing.pair_greedily(), Search::default());
    unpaired.retain(|&start| !pairing.augment(start, &mut search));
    unpaired.sort_unstable();
    unpaired
}

struct Pairing<'a> {
    expected: &'a [Matcher],
    items: &'a [Value],
    candidates: &'a Candidates,
    /// For each item, the expected element that it is paired with.
    element_of: Vec<Option<usize>>,
    /// For each expected element, its item.
    item_of: Vec<Option<usize>>,
}

/// The state of the search for an augmenting path. It is kept after a failed search, because the items seen
/// then can never lead to a free item.
#[derive(Default)]
struct Search {
    /// The expected element through which each item was reached.
    wanted_by: HashMap<usize, usize>,
    unseen: HashMap<Feature, Vec<usize>>,
}

impl Pairing<'_> {
    fn fits(&self, wanted: usize, item: usize) -> bool {
        self.expected[wanted].matches(&self.items[item])
    }

    /// Pairs each element with the first free item that fits, starting with the elements that have the fewest
    /// candidates. Returns the elements that found none.
    fn pair_greedily(&mut self) -> Vec<usize> {
        let mut waiting = Vec::from_iter(0..self.expected.len());
        waiting.sort_by_cached_key(|&wanted| self.candidates.of(wanted).1.len());
        let mut queues: HashMap<Feature, VecDeque<usize>> = HashMap::new();
        waiting.retain(|&wanted| {
            let (feature, all) = self.candidates.of(wanted);
            let is_free = |item: &usize| self.element_of[*item].is_none();
            let queue =
                queues.entry(feature).or_insert_with(|| all.iter().copied().filter(is_free).collect());
            let place = queue.iter().position(|item| is_free(item) && self.fits(wanted, *item));
            let Some(item) = place.and_then(|place| queue.remove(place)) else { return true };
            (self.element_of[item], self.item_of[wanted]) = (Some(wanted), Some(item));
            false
        });
        waiting
    }

    /// Looks for an augmenting path from `start` to a free item, and pairs the elements anew along it.
    fn augment(&mut self, start: usize, search: &mut Search) -> bool {
        let (mut queue, mut free) = (VecDeque::from([start]), None);
        while free.is_none()
            && let Some(wanted) = queue.pop_front()
        {
            let (feature, all) = self.candidates.of(wanted);
            search.unseen.entry(feature).or_insert_with(|| all.to_vec()).retain(|&item| {
                if search.wanted_by.contains_key(&item) {
                    return false;
                } else if !self.fits(wanted, item) {
                    return true;
                }
                search.wanted_by.insert(item, wanted);
                match self.element_of[item] {
                    Some(element) => queue.push_back(element),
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
            let element = wanted_by[&item];
            self.element_of[item] = Some(element);
            free = self.item_of[element].replace(item);
        }
        true
    }
}
