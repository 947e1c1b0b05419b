//! The checker for histories of reads and appends, after Kingsbury and Alvaro's Elle.
//!
//! Values are unique and lists only grow, so every read of an item must be a prefix of the longest,
//! and the longest gives the order of the item's writes. Appends that succeeded and were never read
//! come after all of that. A call with no answer counts if any part of it was read, and otherwise
//! is taken not to have happened, which no other call can contradict.
//!
//! Those orders and the clock say which calls must come before which. The history is strictly
//! serializable exactly when they make no ring. Lost and torn writes make rings too, but are looked
//! for first because they make plainer stories.

use std::collections::BTreeMap;

use crate::call::{list, malformed};
use crate::graph::{Graph, Reason};
use crate::{Action, Anomaly, Call, Key, Kind, Outcome, Value, Verdict};

const MOST_ANOMALIES: usize = 10;

/// Takes time and memory in proportion to the size of the history, values read included.
pub fn check_appends(calls: &[Call]) -> Verdict {
    let history = match History::new(calls) {
        Ok(history) => history,
        Err(why) => return Verdict::Undecided(why),
    };
    // Each stage relies on those before it having found nothing.
    let stages: [fn(&History) -> Vec<Anomaly>; 3] =
        [|h| h.bad_reads(), |h| h.vanished_writes(), |h| h.cycle().into_iter().collect()];
    stages
        .iter()
        .map(|stage| stage(&history))
        .find(|found| !found.is_empty())
        .map_or(Verdict::Serializable, Verdict::Anomalies)
}

#[derive(Default)]
struct Item<'a> {
    writers: BTreeMap<Value, usize>,
    reads: Vec<(usize, &'a [Value])>,
    longest: (usize, &'a [Value]),
}

struct History<'a> {
    calls: &'a [Call],
    items: BTreeMap<Key, Item<'a>>,
    /// For each call, the read that ended first among those that saw any of its appends.
    first_seen: Vec<Option<(usize, Key)>>,
}

impl<'a> History<'a> {
    fn new(calls: &'a [Call]) -> Result<Self, String> {
        malformed(calls).map_or(Ok(()), Err)?;
        let mut items: BTreeMap<Key, Item> = BTreeMap::new();
        for (number, call) in calls.iter().enumerate() {
            for action in &call.actions {
                let item = items.entry(action.key()).or_default();
                match action {
                    Action::Append { key, value } => {
                        if let Some(other) = item.writers.insert(*value, number) {
                            return Err(format!(
                                "calls {other} and {number} both append {value} to k{key}"
                            ));
                        }
                    }
                    Action::Read { seen, .. } if call.outcome == Outcome::Committed => {
                        item.reads.push((number, seen));
                        if seen.len() > item.longest.1.len() {
                            item.longest = (number, seen);
                        }
                    }
                    Action::Read { .. } => {}
                    _ => return Err(format!("call {number} does more than read and append")),
                }
            }
        }
        let mut first_seen = vec![None; calls.len()];
        for (&key, item) in &mut items {
            item.reads.sort_by_key(|&(reader, _)| calls[reader].end_us);
            let mut known = 0;
            for &(reader, seen) in &item.reads {
                for &writer in seen.iter().skip(known).filter_map(|value| item.writers.get(value)) {
                    let first: &mut Option<(usize, Key)> = &mut first_seen[writer];
                    if first.is_none_or(|(other, _)| calls[reader].end_us < calls[other].end_us) {
                        *first = Some((reader, key));
                    }
                }
                known = known.max(seen.len());
            }
        }
        Ok(Self { calls, items, first_seen })
    }

    fn anomaly(&self, kind: Kind, what: String, calls: &[usize]) -> Anomaly {
        Anomaly::new(kind, what, self.calls, calls)
    }

    /// Reads that no order of whole, single writes could give.
    fn bad_reads(&self) -> Vec<Anomaly> {
        let of_item = |(&key, item): (&Key, &Item)| {
            let (longest_reader, longest) = item.longest;
            self.bad_value(key, item, item.longest).or_else(|| {
                let &(reader, seen) = item.reads.iter().find(|(_, seen)| !longest.starts_with(seen))?;
                self.bad_value(key, item, (reader, seen)).or_else(|| {
                    let (place, (mine, other)) = seen.iter().zip(longest).enumerate().find(|(_, (a, b))| a != b)?;
                    let what = format!(
                        "call {reader} saw {mine} at place {place} of k{key}, and call {longest_reader} saw {other} there. \
                         A list only grows, so an append that had been read was undone."
                    );
                    Some(self.anomaly(Kind::Lost, what, &[item.writers[mine], reader, item.writers[other], longest_reader]))
                })
            })
        };
        self.items.iter().filter_map(of_item).take(MOST_ANOMALIES).collect()
    }

    fn bad_value(
        &self,
        key: Key,
        item: &Item,
        (reader, seen): (usize, &[Value]),
    ) -> Option<Anomaly> {
        let mut earlier = std::collections::BTreeSet::new();
        seen.iter().find_map(|value| {
            let saw = || format!("call {reader} saw {value} in k{key}");
            match item.writers.get(value) {
                None => Some(self.anomaly(
                    Kind::Unwritten,
                    format!("{}, and no call appended it there.", saw()),
                    &[reader],
                )),
                Some(&writer) if !earlier.insert(value) => Some(self.anomaly(
                    Kind::Doubled,
                    format!("{} twice. Call {writer} appended it once.", saw()),
                    &[writer, reader],
                )),
                Some(&writer)
                    if matches!(
                        self.calls[writer].outcome,
                        Outcome::Refused | Outcome::ConditionFailed
                    ) =>
                {
                    let what = format!(
                        "{}, though call {writer} was told that it had not been appended.",
                        saw()
                    );
                    Some(self.anomaly(Kind::AbortedButVisible, what, &[writer, reader]))
                }
                Some(_) => None,
            }
        })
    }

    /// The appends of calls that took effect, which no read holds.
    fn unread(&self, item: &Item) -> Vec<(Value, usize)> {
        let mut read = item.longest.1.to_vec();
        read.sort_unstable();
        let appends = item.writers.iter().map(|(&value, &writer)| (value, writer));
        appends
            .filter(|&(value, writer)| {
                self.took_effect(writer) && read.binary_search(&value).is_err()
            })
            .collect()
    }

    fn took_effect(&self, call: usize) -> bool {
        self.calls[call].outcome == Outcome::Committed || self.first_seen[call].is_some()
    }

    /// Appends that no read holds, though one began after they were known to have happened.
    fn vanished_writes(&self) -> Vec<Anomaly> {
        let of_item = |(key, item): (&Key, &Item)| {
            let &(reader, seen) =
                item.reads.iter().max_by_key(|&&(reader, _)| self.calls[reader].start_us)?;
            let before_read = |call: usize| self.calls[call].end_us < self.calls[reader].start_us;
            self.unread(item).into_iter().find_map(|(value, writer)| {
                let missing = format!("call {reader} then read k{key} as {}, and no read ever held {value}.", list(seen));
                match self.first_seen[writer] {
                    Some((witness, other)) if before_read(witness) => {
                        let what = format!("call {witness} saw what call {writer} appended to k{other}, but {missing}");
                        Some(self.anomaly(Kind::Torn, what, &[writer, witness, reader]))
                    }
                    seen_elsewhere if self.calls[writer].outcome == Outcome::Committed && before_read(writer) => {
                        let (kind, rest) = match seen_elsewhere {
                            Some((witness, other)) => (Kind::Torn, format!(" Call {witness} did see its append to k{other}.")),
                            None => (Kind::Lost, String::new()),
                        };
                        let what = format!("call {writer} appended {value} to k{key} and succeeded, but {missing}{rest}");
                        Some(self.anomaly(kind, what, &[writer, reader]))
                    }
                    _ => None,
                }
            })
        };
        self.items.iter().filter_map(of_item).take(MOST_ANOMALIES).collect()
    }

    fn cycle(&self) -> Option<Anomaly> {
        let mut graph = Graph::new(self.calls.len());
        for (&key, item) in &self.items {
            self.order_by_item(&mut graph, key, item);
        }
        self.order_by_time(&mut graph);
        let cycle = graph.cycle()?;
        let calls: Vec<usize> = cycle.iter().map(|&(call, _)| call).collect();
        let steps =
            cycle.iter().zip(calls.iter().cycle().skip(1)).map(|(&(first, reason), second)| {
                let because = match reason {
                    Reason::WriteWrite(key, value) => {
                        format!("its {value} is in k{key} ahead of what call {second} appended")
                    }
                    Reason::WriteRead(key, value) => {
                        format!("call {second} read its {value} in k{key}")
                    }
                    Reason::ReadWrite(key) => {
                        format!("it read k{key} without what call {second} appended")
                    }
                    Reason::RealTime | Reason::Onward => {
                        format!("it ended before call {second} began")
                    }
                };
                format!("\n  Call {first} is before call {second}, because {because}.")
            });
        let torn = matches!(
            cycle[..],
            [(_, Reason::WriteRead(..)), (_, Reason::ReadWrite(_))]
                | [(_, Reason::ReadWrite(_)), (_, Reason::WriteRead(..))]
        );
        let what = format!("none of these calls can be first.{}", steps.collect::<String>());
        Some(self.anomaly(if torn { Kind::Torn } else { Kind::Cycle }, what, &calls))
    }

    fn order_by_item(&self, graph: &mut Graph, key: Key, item: &Item) {
        let order = item.longest.1;
        let writers: Vec<usize> = order.iter().map(|value| item.writers[value]).collect();
        let mut unread: Vec<usize> =
            self.unread(item).into_iter().map(|(_, writer)| writer).collect();
        unread.sort_unstable();
        let all_unread = graph.junction();
        for &writer in &unread {
            graph.add(all_unread, writer, Reason::Onward);
        }
        let writer_at = |place: usize| writers.get(place).copied().unwrap_or(all_unread);
        for (place, &value) in order.iter().enumerate() {
            graph.add(writers[place], writer_at(place + 1), Reason::WriteWrite(key, value));
        }
        let mut first_unread = None;
        for &(reader, seen) in &item.reads {
            if let Some(&value) = seen.last() {
                graph.add(writers[seen.len() - 1], reader, Reason::WriteRead(key, value));
            }
            let next = writer_at(seen.len());
            if next == all_unread && unread.binary_search(&reader).is_ok() {
                // The junction would lead this call back to itself. Two such calls already make a ring.
                let others = first_unread
                    .replace(reader)
                    .map_or_else(|| unread.clone(), |first| vec![first]);
                others
                    .into_iter()
                    .filter(|&other| other != reader)
                    .for_each(|other| graph.add(reader, other, Reason::ReadWrite(key)));
            } else if next != reader {
                graph.add(reader, next, Reason::ReadWrite(key));
            }
        }
    }

    /// A chain of junctions, one for each end. A call with no answer has no end.
    fn order_by_time(&self, graph: &mut Graph) {
        let mut ended: Vec<usize> = (0..self.calls.len())
            .filter(|&call| self.calls[call].outcome == Outcome::Committed)
            .collect();
        ended.sort_by_key(|&call| self.calls[call].end_us);
        let moments: Vec<usize> = ended.iter().map(|_| graph.junction()).collect();
        for (&call, &moment) in ended.iter().zip(&moments) {
            graph.add(call, moment, Reason::RealTime);
        }
        for pair in moments.windows(2) {
            graph.add(pair[0], pair[1], Reason::Onward);
        }
        for call in (0..self.calls.len()).filter(|&call| self.took_effect(call)) {
            let before = ended
                .partition_point(|&other| self.calls[other].end_us < self.calls[call].start_us);
            if let Some(last) = before.checked_sub(1) {
                graph.add(moments[last], call, Reason::Onward);
            }
        }
    }
}
