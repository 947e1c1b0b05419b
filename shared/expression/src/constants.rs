//! The values of one expression. Each is held and sent once, however often it is used.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sextant_item::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Constants(Vec<Arc<Value>>);

/// A position in the [`Constants`] of the expression that it stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constant(u32);

impl Constants {
    pub fn add(&mut self, value: Value) -> Constant {
        self.push(Arc::new(value))
    }

    /// Adds a value unless this very one is there already.
    pub fn share(&mut self, value: &Arc<Value>) -> Constant {
        match self.0.iter().position(|own| Arc::ptr_eq(own, value)) {
            Some(position) => Constant(position as u32),
            None => self.push(Arc::clone(value)),
        }
    }

    fn push(&mut self, value: Arc<Value>) -> Constant {
        self.0.push(value);
        Constant(self.0.len() as u32 - 1)
    }

    /// Only a damaged message names a constant that is not there.
    pub fn get(&self, constant: Constant) -> Option<&Value> {
        self.0.get(constant.0 as usize).map(Arc::as_ref)
    }

    /// What the values would add to an item's size.
    pub fn size(&self) -> usize {
        self.0.iter().map(|value| value.size()).sum()
    }
}
