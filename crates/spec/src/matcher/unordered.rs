//! Giving each expected element an actual one of its own.
//!
//! Taking the first that fits is not enough: `[{}, {a: 1}]` has to match `[{a: 1}, {b: 2}]`. So an
//! element that finds all its candidates taken asks their holders to move, as in Kuhn's algorithm.

use std::collections::VecDeque;

/// The expected elements that are left without a partner when as many as possible have one.
pub(super) fn unpaired(count: usize, fits: impl Fn(usize, usize) -> bool) -> Vec<usize> {
    let mut holders: Vec<Option<usize>> = vec![None; count];
    let mut held: Vec<Option<usize>> = vec![None; count];
    let mut pair = |newcomer: usize| {
        let mut wanted_by: Vec<Option<usize>> = vec![None; count];
        let mut asking = VecDeque::from([newcomer]);
        while let Some(expected) = asking.pop_front() {
            // Starting at its own position makes a list that is already in order quick.
            for actual in (expected..count).chain(0..expected) {
                if wanted_by[actual].is_some() || !fits(expected, actual) {
                    continue;
                }
                wanted_by[actual] = Some(expected);
                if let Some(holder) = holders[actual] {
                    asking.push_back(holder);
                    continue;
                }
                let mut free = Some(actual);
                while let Some((actual, mover)) = free.and_then(|actual| Some((actual, wanted_by[actual]?))) {
                    holders[actual] = Some(mover);
                    free = held[mover].replace(actual);
                }
                return true;
            }
        }
        false
    };
    (0..count).filter(|&expected| !pair(expected)).collect()
}
