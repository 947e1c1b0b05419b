//! A table whose items are lists of numbers, which is what the history checkers speak of.

use sextant_history::{Action as Step, Key};
use sextant_item::{ItemKey, KeyRange, PackedItem, Table, Value};
use sextant_protocol::{Action, ActionResult, Effect};

use crate::tables::{self, as_number, condition, number, unpack};

pub struct Lists(pub Table);

impl Lists {
    /// One action for each key, in the order in which the keys first appear.
    pub fn actions(&self, steps: &[Step]) -> Vec<Action> {
        steps.chunk_by(|one, next| one.key() == next.key()).map(|it| self.action(it)).collect()
    }

    /// All steps are on one key: a read, or a check, or a write with either or both of those.
    pub fn action(&self, steps: &[Step]) -> Action {
        let mut action = tables::action(&self.0, steps[0].key(), Effect::Get);
        let writes = steps.iter().any(Step::writes);
        for step in steps {
            match *step {
                Step::Read { .. } => action.returns.old = writes,
                Step::Check { last, .. } => {
                    action.condition = match last {
                        Some(last) => condition("tip = :0", vec![number(last)]),
                        None => condition("attribute_not_exists(p)", Vec::new()),
                    };
                    if !writes {
                        action.effect = Effect::Check;
                    }
                }
                Step::Append { key, value } => {
                    let text = "SET v = list_append(if_not_exists(v, :0), :1), tip = :2";
                    let lists = [Vec::new(), vec![number(value)]].map(Value::L);
                    action.effect =
                        tables::update(key, text, [&lists[..], &[number(value)]].concat());
                }
                Step::Put { key, value } => {
                    let list = Value::L(vec![number(value)]);
                    action.effect = tables::put(key, [("v", list), ("tip", number(value))]);
                }
                Step::Delete { .. } => action.effect = Effect::Delete,
            }
        }
        action
    }

    pub fn key(&self, key: Key) -> ItemKey {
        tables::item_key(&self.0, key)
    }

    /// The items that share this one's partition key.
    pub fn collection(&self, key: Key) -> KeyRange {
        let hash = self.key(key).hash();
        KeyRange::of_hashes(self.0.id, hash..=hash)
    }

    pub fn list(item: Option<&PackedItem>) -> Vec<u64> {
        match item.map(unpack).as_ref().and_then(|item| item.get("v")) {
            Some(Value::L(list)) => list.iter().filter_map(as_number).map(|it| it as u64).collect(),
            _ => Vec::new(),
        }
    }

    /// What an action found, if it was done.
    pub fn seen(result: &ActionResult) -> Option<Vec<u64>> {
        if let ActionResult::Done(done) = result {
            Some(Lists::list(done.old.as_ref()))
        } else {
            None
        }
    }
}
