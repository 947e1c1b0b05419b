//! What one action makes of one item. Nothing is changed here.

use serde::{Deserialize, Serialize};
use sextant_expression::Update;
use sextant_item::{Invalid, Item, MAX_ITEM_BYTES, PackedItem, Table};
use sextant_protocol::{Action, ActionResult, Done, Effect};

use crate::Result;

/// Part of a mark, and so of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Intent {
    Keep,
    /// The new item, or none to delete it.
    Write(Option<PackedItem>),
}

pub(super) fn evaluate(
    table: &Table,
    action: &Action,
    old: Option<&PackedItem>,
) -> Result<(ActionResult, Intent)> {
    let Action { effect, condition, returns, .. } = action;
    let needs_attributes = condition.is_some() || matches!(effect, Effect::Update { .. });
    let item = old.filter(|_| needs_attributes).map(PackedItem::unpack).transpose()?;
    if let Some(condition) = condition
        && !condition.holds(item.as_ref().unwrap_or(&Item::default()))
    {
        let old = old.filter(|_| returns.old_on_failure).cloned();
        return Ok((ActionResult::ConditionFailed { old }, Intent::Keep));
    }

    let intent = match effect {
        Effect::Get | Effect::Check => Intent::Keep,
        Effect::Put(new) => Intent::Write(Some(new.clone())),
        Effect::Delete => Intent::Write(None),
        // An update that only takes things away does not create an item.
        Effect::Update { update, .. } if old.is_none() && !update.creates() => Intent::Write(None),
        Effect::Update { key, update } => match updated(table, key, update, item) {
            Ok(new) => Intent::Write(Some(new)),
            Err(Invalid(reason)) => return Ok((ActionResult::Invalid(reason), Intent::Keep)),
        },
    };
    let new = match &intent {
        Intent::Keep => old,
        Intent::Write(new) => new.as_ref(),
    };
    let size =
        |item: Option<&PackedItem>| item.filter(|_| returns.sizes).map_or(0, PackedItem::size);
    let done = Done {
        old: old.filter(|_| returns.old || matches!(effect, Effect::Get)).cloned(),
        new: new.filter(|_| returns.new).cloned(),
        old_bytes: size(old) as u32,
        new_bytes: size(new) as u32,
    };
    Ok((ActionResult::Done(done), intent))
}

fn updated(
    table: &Table,
    key: &Item,
    update: &Update,
    old: Option<Item>,
) -> std::result::Result<PackedItem, Invalid> {
    let apply = if old.is_some() { Update::apply } else { Update::create };
    let mut item = old.unwrap_or_else(|| key.clone());
    apply(update, &mut item)?;
    table.check_updated_index_keys(&item, |name| update.touches(name))?;
    Some(item.pack()).filter(|new| new.size() <= MAX_ITEM_BYTES).ok_or_else(Update::too_large)
}
