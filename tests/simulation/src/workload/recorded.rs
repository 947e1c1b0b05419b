//! Random calls of every kind on a few lists, and the record of what each was told.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fastrand::Rng;
use sextant_history::{Action as Step, Call, Key, Outcome as Promise};
use sextant_item::KeyRange;

use super::crowd;
use crate::chance::{Chance, us};
use crate::client::{Answer, Client};
use crate::config::Weather;
use crate::lists::Lists;
use crate::sim::{Sim, Verdict};
use crate::tables::{key_number, unpack};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Write {
    Append,
    Put,
    Delete,
}

/// What a history's calls are drawn from.
#[derive(Clone, Copy)]
pub(super) struct Mix {
    pub writes: &'static [Write],
    /// Out of ten steps, how many are or have a check.
    pub checks: u32,
    /// Out of ten calls, how many only read.
    pub reads: u32,
}

pub(super) struct History<'a> {
    lists: &'a Lists,
    keys: Vec<Key>,
    mix: Mix,
    last_value: Cell<u64>,
    /// The last value that was sent for each key, which a check has a fair chance of finding.
    tips: RefCell<BTreeMap<Key, u64>>,
    pub calls: RefCell<Vec<Call>>,
    /// What reads saw that did not have to be consistent.
    pub glimpses: RefCell<Vec<(Key, Vec<u64>)>>,
    /// What each consistent page showed of the keys that it covered.
    pub pages: RefCell<Vec<BTreeMap<Key, Vec<u64>>>>,
}

pub(super) fn writes_of(call: &Call) -> impl Iterator<Item = (Key, u64)> {
    call.actions.iter().filter_map(|step| match *step {
        Step::Append { key, value } | Step::Put { key, value } => Some((key, value)),
        _ => None,
    })
}

fn read(key: Key) -> Step {
    Step::Read { key, seen: Vec::new() }
}

fn micros(sim: &Sim) -> u64 {
    sim.now().as_micros() as u64
}

impl<'a> History<'a> {
    pub fn new(lists: &'a Lists, keys: u32, mix: Mix, random: &mut Rng, round: u32) -> History<'a> {
        // Keys in a row share partition keys, and keys further apart do not.
        let (first, stride) = (10_000 * round + random.u32(..9_000), random.pick(&[1, 2, 2]));
        History {
            lists,
            keys: (0..keys).map(|index| first + stride * index).collect(),
            mix,
            last_value: Cell::new(0),
            tips: RefCell::default(),
            calls: RefCell::default(),
            glimpses: RefCell::default(),
            pages: RefCell::default(),
        }
    }

    pub async fn play(&self, sim: &Sim, size: (u32, u32)) -> Verdict {
        crowd(sim, size, async |client, number| {
            let mut keys = self.keys.clone();
            client.random.shuffle(&mut keys);
            keys.truncate(client.random.pick(&[1, 2, 2, 2, 3]));
            match client.random.u32(..10) < self.mix.reads {
                true => self.read(client, number, &keys).await,
                false => self.write(client, number, &keys).await,
            }
        })
        .await
    }

    fn maybe_check(&self, key: Key, random: &mut Rng) -> Option<Step> {
        let last = self.tips.borrow().get(&key).copied();
        (random.u32(..10) < self.mix.checks).then_some(Step::Check { key, last })
    }

    fn some_write(&self, key: Key, random: &mut Rng) -> Step {
        let (value, write) = (self.last_value.get(), random.pick(self.mix.writes));
        match write {
            Write::Delete => self.tips.borrow_mut().remove(&key),
            _ => self.tips.borrow_mut().insert(key, value),
        };
        match write {
            Write::Append => Step::Append { key, value },
            Write::Put => Step::Put { key, value },
            Write::Delete => Step::Delete { key },
        }
    }

    async fn write(&self, client: &mut Client<'_>, number: u32, keys: &[Key]) -> Verdict {
        self.last_value.update(|value| value + 1);
        let (sim, start, random) = (client.sim, micros(client.sim), &mut client.random);
        let mut steps = Vec::new();
        match random.u32(..10) {
            0..4 => {
                steps.extend(self.maybe_check(keys[0], random));
                steps.push(self.some_write(keys[0], random));
                steps.extend(random.one_in(6).then(|| read(keys[0])));
                let answer = client.single(self.lists.action(&steps), true).await?;
                self.record(sim, number, start, steps, &answer);
            }
            4 => {
                steps.extend(keys.iter().map(|&key| self.some_write(key, random)));
                let answers = client.batch(self.lists.actions(&steps), true).await?;
                for (step, answer) in steps.into_iter().zip(answers) {
                    self.record(sim, number, start, vec![step], &answer);
                }
            }
            _ => {
                for &key in keys {
                    let check = self.maybe_check(key, random);
                    let writes = check.is_none() || random.bool();
                    steps.extend(check);
                    steps.extend(writes.then(|| self.some_write(key, random)));
                }
                let answer = client.write_together(self.lists.actions(&steps)).await?;
                self.record(sim, number, start, steps, &answer);
            }
        }
        Ok(())
    }

    async fn read(&self, client: &mut Client<'_>, number: u32, keys: &[Key]) -> Verdict {
        let (sim, start) = (client.sim, micros(client.sim));
        let steps: Vec<Step> = keys.iter().copied().map(read).collect();
        let mut actions = self.lists.actions(&steps);
        let consistent = !client.random.one_in(4);
        let answers = match client.random.u32(..10) {
            0..4 => vec![client.single(actions.remove(0), consistent).await?],
            4 => client.batch(actions, consistent).await?,
            5 => return self.read_pages(client, number, keys[0], consistent).await,
            _ => {
                let answer = client.read_together(actions).await?;
                self.record(sim, number, start, steps, &answer);
                return Ok(());
            }
        };
        for (&key, answer) in keys.iter().zip(answers) {
            if let Some(seen) = answer.results.first().and_then(Lists::seen) {
                self.record_read(client, number, start, (key, seen), consistent);
            }
        }
        Ok(())
    }

    /// A page is no snapshot, so each key that it covers counts as a read of its own.
    async fn read_pages(
        &self,
        client: &mut Client<'_>,
        number: u32,
        key: Key,
        consistent: bool,
    ) -> Verdict {
        let table = &self.lists.0;
        let (forward, scans) = (client.random.bool(), client.random.bool());
        let mut range = if scans { KeyRange::whole(table.id) } else { self.lists.collection(key) };
        while !range.is_empty() {
            let (start, before) = (micros(client.sim), range.clone());
            let Some(items) = client.page(table, &mut range, (forward, consistent)).await? else {
                break;
            };
            let covered = self.keys.iter().filter(|&&key| {
                let key = self.lists.key(key);
                before.contains(key.as_bytes()) && !range.contains(key.as_bytes())
            });
            let find = |key| items.iter().find(|item| key_number(&unpack(item)) == Some(key));
            let shown: BTreeMap<_, _> = covered.map(|&key| (key, Lists::list(find(key)))).collect();
            for read in shown.clone() {
                self.record_read(client, number, start, read, consistent);
            }
            self.pages.borrow_mut().extend(consistent.then_some(shown));
        }
        Ok(())
    }

    /// A healthy cluster reads its own writes even when it is not asked to.
    fn record_read(
        &self,
        client: &Client<'_>,
        number: u32,
        start_us: u64,
        (key, seen): (Key, Vec<u64>),
        consistent: bool,
    ) {
        if consistent || client.config.weather == Weather::Calm {
            let steps = vec![Step::Read { key, seen }];
            self.record(client.sim, number, start_us, steps, &Promise::Committed.into());
        } else {
            self.glimpses.borrow_mut().push((key, seen));
        }
    }

    fn record(&self, sim: &Sim, client: u32, start_us: u64, mut steps: Vec<Step>, answer: &Answer) {
        for (steps, result) in steps.chunk_by_mut(|a, b| a.key() == b.key()).zip(&answer.results) {
            if let Some(Step::Read { seen, .. }) = steps.last_mut() {
                *seen = Lists::seen(result).unwrap_or_default();
            }
        }
        let (end_us, outcome) = (micros(sim), answer.promise);
        self.calls.borrow_mut().push(Call { client, start_us, end_us, actions: steps, outcome });
    }

    /// A write that nobody looks for cannot be found missing.
    pub async fn read_all(&self, sim: &Sim) -> Verdict<BTreeMap<Key, Vec<u64>>> {
        sim.sleep(us(1)).await;
        let (mut client, start) = (Client::new(sim), micros(sim));
        let steps: Vec<Step> = self.keys.iter().copied().map(read).collect();
        let answers = client.batch(self.lists.actions(&steps), true).await?;
        let mut finals = BTreeMap::new();
        for (&key, answer) in self.keys.iter().zip(answers) {
            let seen = answer.results.first().and_then(Lists::seen);
            let seen = seen.ok_or(format!("k{key} could not be read after the faults"))?;
            self.record_read(&client, u32::MAX, start, (key, seen.clone()), true);
            finals.insert(key, seen);
        }
        Ok(finals)
    }
}
