//! Money moves between accounts, and none is made or lost.
//!
//! Each transfer also puts a receipt in a second table. So the end state says which transfers
//! happened, and every balance must be exactly what those add up to.

use std::cell::RefCell;
use std::collections::BTreeSet;

use sextant_history::Outcome as Promise;
use sextant_item::{KeyRange, PackedItem, Table};
use sextant_protocol::{Action, ActionResult, Effect};

use super::crowd;
use crate::client::Client;
use crate::faults::under_faults;
use crate::sim::{Sim, Verdict};
use crate::tables::{self, action, as_number, condition, key_number, number, unpack};

const OPENING_BALANCE: i64 = 100;

#[derive(Debug)]
struct Transfer {
    from: u32,
    to: u32,
    amount: i64,
    promise: Promise,
}

struct Bank {
    accounts: Table,
    receipts: Table,
    size: u32,
    /// By the key of their receipts.
    transfers: RefCell<Vec<Transfer>>,
}

pub(super) async fn run(sim: &Sim) -> Verdict {
    let mut client = Client::new(sim);
    let bank = Bank {
        accounts: tables::create(sim, tables::definition("accounts", 1)).await?,
        receipts: tables::create(sim, tables::definition("receipts", 2)).await?,
        size: client.random.u32(2..=7),
        transfers: RefCell::default(),
    };
    let open = bank.on_each_account(|key| tables::put(key, [("balance", number(OPENING_BALANCE))]));
    if client.batch(open, true).await?.iter().any(|answer| answer.promise != Promise::Committed) {
        return Err("the accounts could not be opened".into());
    }
    let size = (client.random.u32(2..=8), client.random.u32(3..=6));
    let load = crowd(sim, size, async |client, _| match client.random.u32(..4) {
        0 => bank.count_money(client).await,
        _ => bank.transfer(client).await,
    });
    under_faults(sim, size.0 * size.1, load).await?;
    bank.audit(&mut Client::new(sim)).await
}

fn balance(account: Option<&PackedItem>) -> i64 {
    account.and_then(|account| as_number(unpack(account).get("balance")?)).unwrap_or(-1)
}

impl Bank {
    fn on_each_account(&self, effect: impl Fn(u32) -> Effect) -> Vec<Action> {
        (0..self.size).map(|key| action(&self.accounts, key, effect(key))).collect()
    }

    async fn transfer(&self, client: &mut Client<'_>) -> Verdict {
        let (from, amount) = (client.random.u32(..self.size), client.random.i64(1..=80));
        let to = (from + client.random.u32(1..self.size)) % self.size;
        let receipt = self.transfers.borrow().len();
        self.transfers.borrow_mut().push(Transfer { from, to, amount, promise: Promise::Unknown });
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
        self.transfers.borrow_mut()[receipt].promise = answer.promise;
        Ok(())
    }

    async fn count_money(&self, client: &mut Client<'_>) -> Verdict {
        let answer = client.read_together(self.on_each_account(|_| Effect::Get)).await?;
        let balances = answer.results.iter().map(|result| match result {
            ActionResult::Done(done) => balance(done.old.as_ref()),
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

    async fn audit(&self, client: &mut Client<'_>) -> Verdict {
        let receipts = client.scan(&self.receipts, KeyRange::whole(self.receipts.id)).await?;
        let receipts: BTreeSet<_> =
            receipts.iter().filter_map(|it| key_number(&unpack(it))).collect();
        let mut expected = vec![OPENING_BALANCE; self.size as usize];
        for (receipt, transfer) in (0..).zip(self.transfers.take()) {
            let happened = receipts.contains(&receipt);
            let promised = transfer.promise == Promise::Committed;
            if transfer.promise != Promise::Unknown && happened != promised {
                return Err(format!("{transfer:?} has a receipt: {happened}"));
            } else if happened {
                expected[transfer.from as usize] -= transfer.amount;
                expected[transfer.to as usize] += transfer.amount;
            }
        }
        let mut accounts = client.scan(&self.accounts, KeyRange::whole(self.accounts.id)).await?;
        accounts.sort_by_key(|account| key_number(&unpack(account)));
        let balances: Vec<i64> = accounts.iter().map(Some).map(balance).collect();
        match balances == expected {
            true => Ok(()),
            false => {
                Err(format!("the balances are {balances:?}, but receipts add up to {expected:?}"))
            }
        }
    }
}
