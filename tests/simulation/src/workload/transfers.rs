//! Money moves between accounts, and none is made or lost.
//!
//! Each transfer also puts a receipt in a second table. So the end state says which transfers
//! happened, and every balance must be exactly what those add up to.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use sextant_history::Outcome as Promise;
use sextant_item::{Item, KeyRange, Recovery, Table};
use sextant_protocol::{Action, ActionResult, Effect};

use super::crowd;
use crate::client::Client;
use crate::faults::under_faults;
use crate::sim::{Sim, Verdict};
use crate::tables::{self, action, as_number, condition, key_number, number, unpack};

const OPENING_BALANCE: i64 = 100;

/// A write, and what its client knows of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deed {
    began: Duration,
    ended: Duration,
    promise: Promise,
}

/// The times between which a view of the tables was taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub holds_until: Duration,
    pub lacks_from: Duration,
}

impl Deed {
    pub fn begin(sim: &Sim) -> Deed {
        Deed { began: sim.now(), ended: Duration::MAX, promise: Promise::Unknown }
    }

    pub fn end(&mut self, sim: &Sim, promise: Promise) {
        (self.ended, self.promise) = (sim.now(), promise);
    }

    pub fn is_done(self) -> bool {
        self.promise == Promise::Committed
    }
}

impl Cut {
    pub fn may_hold(self, deed: Deed) -> bool {
        deed.began <= self.lacks_from && (deed.is_done() || deed.promise == Promise::Unknown)
    }

    pub fn may_lack(self, deed: Deed) -> bool {
        !deed.is_done() || deed.ended > self.holds_until
    }
}

#[derive(Debug)]
struct Transfer {
    from: u32,
    to: u32,
    amount: i64,
    deed: Deed,
}

pub(super) struct Bank {
    pub accounts: Table,
    pub receipts: Table,
    size: u32,
    /// By the key of their receipts.
    transfers: RefCell<Vec<Transfer>>,
}

pub(super) async fn run(sim: &Sim) -> Verdict {
    let mut client = Client::new(sim);
    let bank = Bank::open(&mut client, None).await?;
    let size = (client.random.u32(2..=8), client.random.u32(3..=6));
    let load = crowd(sim, size, async |client, _| match client.random.u32(..4) {
        0 => bank.count_money(client).await,
        _ => bank.transfer(client).await,
    });
    under_faults(sim, size.0 * size.1, load).await?;
    bank.audit(&mut Client::new(sim)).await
}

fn balance(account: &Item) -> i64 {
    account.get("balance").and_then(as_number).unwrap_or(-1)
}

impl Bank {
    pub async fn open(client: &mut Client<'_>, recovery: Option<Recovery>) -> Verdict<Bank> {
        let table = |name, uuid| Table { recovery, ..tables::definition(name, uuid) };
        let bank = Bank {
            accounts: tables::create(client.sim, table("accounts", 1)).await?,
            receipts: tables::create(client.sim, table("receipts", 2)).await?,
            size: client.random.u32(2..=7),
            transfers: RefCell::default(),
        };
        let open =
            bank.on_each_account(|key| tables::put(key, [("balance", number(OPENING_BALANCE))]));
        match client.batch(open, true).await?.iter().all(|it| it.promise == Promise::Committed) {
            true => Ok(bank),
            false => Err("the accounts could not be opened".into()),
        }
    }

    fn on_each_account(&self, effect: impl Fn(u32) -> Effect) -> Vec<Action> {
        (0..self.size).map(|key| action(&self.accounts, key, effect(key))).collect()
    }

    pub async fn transfer(&self, client: &mut Client<'_>) -> Verdict {
        let (from, amount) = (client.random.u32(..self.size), client.random.i64(1..=80));
        let to = (from + client.random.u32(1..self.size)) % self.size;
        let receipt = self.transfers.borrow().len();
        let deed = Deed::begin(client.sim);
        self.transfers.borrow_mut().push(Transfer { from, to, amount, deed });
        let add = |key, amount: i64| {
            action(&self.accounts, key, tables::update(key, "ADD balance :0", vec![number(amount)]))
        };
        let actions = vec![
            Action {
                condition: condition("balance >= :0", vec![number(amount)]),
                ..add(from, -amount)
            },
            add(to, amount),
            action(&self.receipts, receipt as u32, tables::put(receipt as u32, [])),
        ];
        let answer = client.write_together(actions).await?;
        self.transfers.borrow_mut()[receipt].deed.end(client.sim, answer.promise);
        Ok(())
    }

    async fn count_money(&self, client: &mut Client<'_>) -> Verdict {
        let answer = client.read_together(self.on_each_account(|_| Effect::Get)).await?;
        let balances = answer.results.iter().map(|result| match result {
            ActionResult::Done(done) => done.old.as_ref().map_or(-1, |it| balance(&unpack(it))),
            _ => -1,
        });
        let balances: Vec<i64> = balances.collect();
        let is_right = balances.iter().all(|&balance| balance >= 0)
            && balances.iter().sum::<i64>() == OPENING_BALANCE * i64::from(self.size);
        match answer.promise == Promise::Committed && !is_right {
            true => Err(format!("a read transaction saw the balances {balances:?}")),
            false => Ok(()),
        }
    }

    pub async fn audit(&self, client: &mut Client<'_>) -> Verdict {
        let now = Cut { holds_until: client.sim.now(), lacks_from: client.sim.now() };
        let receipts = client.scan(&self.receipts, KeyRange::whole(self.receipts.id)).await?;
        let receipts = receipts.iter().filter_map(|it| key_number(&unpack(it))).collect();
        let accounts = client.scan(&self.accounts, KeyRange::whole(self.accounts.id)).await?;
        let mut accounts: Vec<Item> = accounts.iter().map(unpack).collect();
        accounts.sort_by_key(key_number);
        self.check(now, &accounts, &receipts)
    }

    /// The accounts come in the order of their numbers.
    pub fn check<'a>(
        &self,
        cut: Cut,
        accounts: impl IntoIterator<Item = &'a Item>,
        receipts: &BTreeSet<u32>,
    ) -> Verdict {
        let mut expected = vec![OPENING_BALANCE; self.size as usize];
        for (receipt, transfer) in (0..).zip(self.transfers.borrow().iter()) {
            let happened = receipts.contains(&receipt);
            if !if happened { cut.may_hold(transfer.deed) } else { cut.may_lack(transfer.deed) } {
                return Err(format!("{transfer:?} has a receipt in {cut:?}: {happened}"));
            } else if happened {
                expected[transfer.from as usize] -= transfer.amount;
                expected[transfer.to as usize] += transfer.amount;
            }
        }
        let balances: Vec<i64> = accounts.into_iter().map(balance).collect();
        match balances == expected {
            true => Ok(()),
            false => {
                Err(format!("the balances are {balances:?}, but receipts add up to {expected:?}"))
            }
        }
    }
}
