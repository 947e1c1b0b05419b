//! The checker for small histories of any actions: Wing and Gong's search, with a memory of states.
//!
//! A call may go next if no other that is left ended before it began, and if the items as they
//! stand explain its answer. A call with no answer may go at any time after its start, or never.
//! The cost is exponential in how many writes overlap, and one with no answer overlaps all after it.
//! So a state is skipped if one was tried that no remaining call could tell from it, and that had
//! spent no unanswered call which this one still has.

use std::collections::{BTreeMap, HashMap};

use crate::call::{list, malformed};
use crate::{Action, Anomaly, Call, Key, Kind, Outcome, Value, Verdict};

/// How many calls before the dead end a story recalls.
const RECALLED: usize = 6;

#[derive(Clone)]
struct State {
    /// The calls that have no place yet, by start.
    left: Vec<usize>,
    items: BTreeMap<Key, Vec<Value>>,
}

/// As much of an item as the remaining calls could observe.
#[derive(PartialEq, Eq, Hash)]
enum Visible {
    /// The start of a list that one of them read.
    List(Vec<Value>),
    /// No read can match until it is replaced, but a check names its last value.
    Last(Value),
    Present,
}

/// Looks for a serial order, and gives up as [`Verdict::Undecided`] after `most_states` states.
/// Each state is kept, and is about as large as the list of calls and the items.
pub fn search(calls: &[Call], most_states: usize) -> Verdict {
    if let Some(why) = malformed(calls) {
        return Verdict::Undecided(why);
    }
    let answered = |call: &usize| calls[*call].outcome != Outcome::Unknown;
    let matters = |call: &usize| {
        calls[*call].outcome != Outcome::Refused && (answered(call) || calls[*call].writes())
    };
    let mut left: Vec<usize> = (0..calls.len()).filter(matters).collect();
    left.sort_by_key(|&call| calls[call].start_us);

    let (mut tried, mut states) = (HashMap::<_, Vec<Vec<usize>>>::new(), 0);
    let mut stack = vec![(State { left, items: BTreeMap::new() }, Vec::new())];
    let mut furthest = (usize::MAX, BTreeMap::new(), Vec::new(), Vec::new());
    while let Some((state, order)) = stack.pop() {
        let Some(first_end) =
            state.left.iter().copied().filter(answered).map(|call| calls[call].end_us).min()
        else {
            return Verdict::Serializable;
        };
        let (owed, optional): (Vec<usize>, Vec<usize>) =
            state.left.iter().partition(|call| answered(call));
        let unplaced = owed.len();
        let alike = tried.entry((owed, state.visible(calls))).or_default();
        if alike.iter().any(|other| optional.iter().all(|call| other.contains(call))) {
            continue;
        }
        alike.retain(|other| !other.iter().all(|call| optional.contains(call)));
        alike.push(optional);
        states += 1;
        if states > most_states {
            return Verdict::Undecided(format!(
                "the search of {} calls stopped at its bound of {most_states} states",
                calls.len()
            ));
        }
        let ready: Vec<usize> = state
            .left
            .iter()
            .copied()
            .take_while(|&call| calls[call].start_us <= first_end)
            .collect();
        let mut possible: Vec<usize> =
            ready.iter().copied().filter(|&call| state.explains(&calls[call])).collect();
        // A call that changes nothing loses nothing by going at once, so no other choice need be tried.
        if let Some(&harmless) = possible.iter().find(|&&call| !changes_items(&calls[call])) {
            possible = vec![harmless];
        }
        // The stack is taken from its end, so the call that was answered first is tried first.
        possible.sort_by_key(|call| std::cmp::Reverse((!answered(call), calls[*call].end_us)));
        stack.extend(
            possible
                .iter()
                .map(|&call| (state.after(call, &calls[call]), [&order[..], &[call]].concat())),
        );
        if unplaced < furthest.0 {
            furthest = (unplaced, state.items.clone(), order, ready);
        }
    }

    let (_, items, order, ready) = furthest;
    let recalled = &order[order.len().saturating_sub(RECALLED)..];
    let stuck: Vec<usize> = ready.into_iter().filter(answered).collect();
    let items: Vec<String> =
        items.iter().map(|(key, values)| format!("k{key} as {}", list(values))).collect();
    let items = if items.is_empty() { "no items".to_owned() } else { items.join(", ") };
    let what = format!(
        "the order that gets furthest places {} calls, ends with {recalled:?}, and leaves {items}. \
         One of the calls {stuck:?} must be next, and none of their answers fits.",
        order.len()
    );
    Verdict::Anomalies(vec![Anomaly::new(
        Kind::NoSerialOrder,
        what,
        calls,
        &[recalled, &stuck].concat(),
    )])
}

fn changes_items(call: &Call) -> bool {
    call.outcome != Outcome::ConditionFailed && call.writes()
}

impl State {
    fn visible(&self, calls: &[Call]) -> Vec<(Key, Visible)> {
        let visible = |(&key, item): (&Key, &Vec<Value>)| {
            let actions = self.left.iter().flat_map(|&call| &calls[call].actions);
            let mut visible = Visible::Present;
            for action in actions.filter(|action| action.key() == key) {
                match action {
                    Action::Read { seen, .. } if seen.starts_with(item) => {
                        return (key, Visible::List(item.clone()));
                    }
                    Action::Check { last: Some(last), .. } if item.last() == Some(last) => {
                        visible = Visible::Last(*last);
                    }
                    _ => {}
                }
            }
            (key, visible)
        };
        self.items.iter().map(visible).collect()
    }

    fn explains(&self, call: &Call) -> bool {
        let item = |key| self.items.get(key).map_or(&[][..], Vec::as_slice);
        let checks_hold = call.actions.iter().all(|action| match action {
            Action::Check { key, last } => item(key).last() == last.as_ref(),
            _ => true,
        });
        let reads_match = || {
            call.actions
                .iter()
                .all(|action| !matches!(action, Action::Read { key, seen } if item(key) != seen))
        };
        match call.outcome {
            Outcome::Committed => checks_hold && reads_match(),
            Outcome::ConditionFailed => !checks_hold,
            Outcome::Unknown | Outcome::Refused => checks_hold,
        }
    }

    fn after(&self, number: usize, call: &Call) -> Self {
        let mut next = self.clone();
        next.left.retain(|&other| other != number);
        for action in call.actions.iter().filter(|_| call.outcome != Outcome::ConditionFailed) {
            match *action {
                Action::Append { key, value } => next.items.entry(key).or_default().push(value),
                Action::Put { key, value } => drop(next.items.insert(key, vec![value])),
                Action::Delete { key } => drop(next.items.remove(&key)),
                Action::Read { .. } | Action::Check { .. } => {}
            }
        }
        next
    }
}
