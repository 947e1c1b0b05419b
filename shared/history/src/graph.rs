//! Which calls must come before which, and the search for a ring among them.
//!
//! The first nodes are calls. The rest are junctions, which stand for "all of these before all of
//! those" and keep the number of edges linear in the length of the history.

use std::collections::VecDeque;

use crate::{Key, Value};

/// How many calls of a first cycle are tried as the start of a shorter one.
const SHORTENING_TRIES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The first call's append is ahead of the second's in the list.
    WriteWrite(Key, Value),
    /// The second call read the first one's append.
    WriteRead(Key, Value),
    /// The first call read the list without the second one's append.
    ReadWrite(Key),
    RealTime,
    /// Leaves a junction. The edge that entered it has the reason.
    Onward,
}

pub struct Graph {
    calls: usize,
    edges: Vec<Vec<(usize, Reason)>>,
}

impl Graph {
    pub fn new(calls: usize) -> Self {
        Self { calls, edges: vec![Vec::new(); calls] }
    }

    pub fn junction(&mut self) -> usize {
        self.edges.push(Vec::new());
        self.edges.len() - 1
    }

    pub fn add(&mut self, before: usize, after: usize, reason: Reason) {
        self.edges[before].push((after, reason));
    }

    /// A short cycle: each call with the reason that it is before the next, and the last before the first.
    pub fn cycle(&self) -> Option<Vec<(usize, Reason)>> {
        let calls = self.any_cycle()?.into_iter().filter(|&node| node < self.calls);
        calls
            .take(SHORTENING_TRIES)
            .filter_map(|call| self.shortest_cycle_through(call))
            .min_by_key(Vec::len)
    }

    /// Depth first, on a stack of its own, because paths are as long as the history.
    fn any_cycle(&self) -> Option<Vec<usize>> {
        let mut followed = vec![0; self.edges.len()];
        let mut on_path = vec![false; self.edges.len()];
        for root in 0..self.calls {
            let mut path = vec![root];
            while let Some(&node) = path.last() {
                let edge = self.edges[node].get(followed[node]);
                on_path[node] = edge.is_some();
                followed[node] += 1;
                match edge {
                    Some(&(next, _)) if on_path[next] => {
                        return Some(path.into_iter().skip_while(|&n| n != next).collect());
                    }
                    Some(&(next, _)) => path.push(next),
                    None => drop(path.pop()),
                }
            }
        }
        None
    }

    /// Breadth first, where passing a junction costs nothing.
    fn shortest_cycle_through(&self, call: usize) -> Option<Vec<(usize, Reason)>> {
        let mut reached_from = vec![None; self.edges.len()];
        let mut queue = VecDeque::from([call]);
        while reached_from[call].is_none() {
            let node = queue.pop_front()?;
            for &(next, reason) in &self.edges[node] {
                if reached_from[next].is_none() {
                    reached_from[next] = Some((node, reason));
                    if next < self.calls { queue.push_back(next) } else { queue.push_front(next) }
                }
            }
        }
        let back = |&(node, _): &(usize, Reason)| reached_from[node].filter(|_| node != call);
        let mut cycle: Vec<_> = std::iter::successors(reached_from[call], back)
            .filter(|&(node, _)| node < self.calls)
            .collect();
        cycle.reverse();
        Some(cycle)
    }
}
