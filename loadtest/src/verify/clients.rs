//! The clients of a checked run, and the record that they share.
//!
//! Half of them read and append to a few lists at a time, in one long history. A list is retired
//! when it is long, so reads stay small. The others work in teams, each on three items of its own,
//! with every kind of action. A team moves to new items before its history is too large to search.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use sextant_history::{Action, Call, Key, Outcome, Value};

use super::{Histories, wire};
use crate::client::Cause;
use crate::load::drive::{Ending, Request, Script};
use crate::load::items::Table;
use crate::locked;

const OPEN_LISTS: usize = 8;
const LONGEST_LIST: u32 = 32;
const TEAM_CLIENTS: u32 = 5;
const TEAM_KEYS: usize = 3;
const ROUND_CALLS: u32 = 40;
/// Each write with no answer can double the search.
const ROUND_UNKNOWNS: u32 = 2;
/// Enough for a call with a token to outlast an election, so that retries cross leaders.
const TOKEN_RETRIES: u32 = 10;

#[derive(Default)]
pub struct Record {
    pub histories: Histories,
    next_key: Key,
    next_value: Value,
    /// Each open list, and how many appends were sent to it.
    lists: Vec<(Key, u32)>,
    teams: Vec<Option<Round>>,
}

struct Round {
    history: usize,
    first_key: Key,
    calls: u32,
    unknowns: u32,
    /// The last value sent to each item. Checks expect it, so that many of them hold.
    latest: [Option<Value>; TEAM_KEYS],
}

impl Record {
    fn new_keys(&mut self, count: usize) -> Key {
        self.next_key += count as Key;
        self.next_key - count as Key
    }

    fn on_lists(&mut self, random: &mut Rng, transaction: bool) -> Vec<Action> {
        self.lists.retain(|&(_, appends)| appends < LONGEST_LIST);
        while self.lists.len() < OPEN_LISTS {
            let key = self.new_keys(1);
            self.lists.push((key, 0));
        }
        random.shuffle(&mut self.lists);
        let (count, writes) = (if transaction { random.usize(1..=4) } else { 1 }, random.bool());
        let mut actions = Vec::new();
        for (key, appends) in &mut self.lists[..count] {
            if !writes || (!transaction && random.bool()) {
                actions.push(Action::Read { key: *key, seen: Vec::new() });
            }
            if writes {
                *appends += 1;
                actions.push(Action::Append { key: *key, value: self.next_value });
            }
        }
        actions
    }

    /// Returns the actions, and which small history they belong to.
    fn in_team(
        &mut self,
        team: usize,
        random: &mut Rng,
        transaction: bool,
    ) -> (Vec<Action>, usize) {
        self.teams.resize_with(self.teams.len().max(team + 1), || None);
        let open = self.teams[team]
            .take()
            .filter(|round| round.calls < ROUND_CALLS && round.unknowns < ROUND_UNKNOWNS);
        let round = open.unwrap_or_else(|| {
            self.histories.small.push(Vec::new());
            let (history, first_key) = (self.histories.small.len() - 1, self.new_keys(TEAM_KEYS));
            Round { history, first_key, calls: 0, unknowns: 0, latest: [None; TEAM_KEYS] }
        });
        let round = self.teams[team].insert(round);
        round.calls += 1;
        let mut places: [usize; TEAM_KEYS] = std::array::from_fn(|place| place);
        random.shuffle(&mut places);
        let (count, reads) =
            (if transaction { random.usize(2..=TEAM_KEYS) } else { 1 }, random.u8(..3) == 0);
        let (mut actions, value) = (Vec::new(), self.next_value);
        for &place in &places[..count] {
            let key = round.first_key + place as Key;
            let (read, check) = (
                Action::Read { key, seen: Vec::new() },
                Action::Check { key, last: round.latest[place] },
            );
            let write = match random.u8(..6) {
                0..3 => Action::Put { key, value },
                3..5 => Action::Delete { key },
                _ => Action::Append { key, value },
            };
            match random.u8(..8) {
                _ if reads => actions.push(read),
                0 if transaction => actions.push(check),
                0 => actions.extend([read, write]),
                1 => actions.extend([check, write]),
                _ => actions.push(write),
            }
            match actions.last() {
                Some(Action::Put { .. } | Action::Append { .. }) => {
                    round.latest[place] = Some(value)
                }
                Some(Action::Delete { .. }) => round.latest[place] = None,
                _ => {}
            }
        }
        (actions, round.history)
    }
}

pub struct Checker {
    number: u32,
    table: Arc<Table>,
    record: Arc<Mutex<Record>>,
    random: Rng,
    /// The call under way, and its small history if it has one.
    actions: Vec<Action>,
    small: Option<usize>,
}

impl Checker {
    pub fn new(number: u32, table: &Arc<Table>, record: &Arc<Mutex<Record>>, seed: u64) -> Self {
        let (table, record) = (table.clone(), record.clone());
        Self {
            number,
            table,
            record,
            random: Rng::with_seed(seed),
            actions: Vec::new(),
            small: None,
        }
    }
}

impl Script for Checker {
    fn next(&mut self, request: &mut Request) {
        let mut record = locked(&self.record);
        record.next_value += 1;
        let transaction = self.random.u8(..3) > 0;
        if self.number.is_multiple_of(2) {
            self.actions = record.on_lists(&mut self.random, transaction);
        } else {
            let team = (self.number / 2 / TEAM_CLIENTS) as usize;
            let (actions, history) = record.in_team(team, &mut self.random, transaction);
            (self.actions, self.small) = (actions, Some(history));
        }
        let (operation, body) = wire::request(&self.table, &self.actions, transaction);
        match operation {
            "GetItem" | "TransactGetItems" => request.read(operation, body, 0),
            _ => request.write(operation, body),
        }
        request.least_retries = if operation == "TransactWriteItems" { TOKEN_RETRIES } else { 0 };
        request.replay = self.random.u8(..8) == 0;
    }

    fn ended(&mut self, Ending { start, end, result, doubted }: Ending<'_>) {
        let mut actions = std::mem::take(&mut self.actions);
        let outcome = match result {
            Ok(reply) => {
                wire::observe(&mut actions, &serde_json::from_slice(reply).unwrap_or_default());
                Outcome::Committed
            }
            // A clear answer to a retry does not say what became of the attempt before it.
            Err(_) if doubted => Outcome::Unknown,
            Err(Cause::Condition) => Outcome::ConditionFailed,
            Err(_) => Outcome::Refused,
        };
        let (start_us, end_us) = (start.as_micros() as u64, end.as_micros() as u64);
        let call = Call { client: self.number, start_us, end_us, actions, outcome };
        let record = &mut *locked(&self.record);
        let Some(history) = self.small else { return record.histories.appends.push(call) };
        if let Some(round) =
            record.teams.iter_mut().flatten().find(|round| round.history == history)
        {
            round.unknowns += u32::from(outcome == Outcome::Unknown && call.writes());
        }
        record.histories.small[history].push(call);
    }
}
