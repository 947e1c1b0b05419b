mod generate;
mod json;
mod keys;
mod numbers;
mod packing;

use sextant_item::Item;
use sextant_item::json::JsonItem;

fn item(json: &str) -> Item {
    serde_json::from_str::<JsonItem>(json).unwrap().0.unwrap()
}
