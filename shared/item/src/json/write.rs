//! Writes JSON straight from packed bytes, since most items that are read are never looked into.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::packed::{Reader, put_value, tag};
use crate::{Corrupt, Item, MAX_DEPTH, PackedItem, Value};

type Written = Result<(), Corrupt>;

/// After an error, `out` ends in a part of the item.
pub fn write_packed(out: &mut Vec<u8>, item: &PackedItem) -> Result<(), Corrupt> {
    out.reserve(item.as_bytes().len() + 64);
    item.attributes()?.whole(|reader| map(out, reader, MAX_DEPTH))
}

pub fn write_item(out: &mut Vec<u8>, item: &Item) {
    out.push(b'{');
    for (position, (name, value)) in item.iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write_string(out, name);
        out.push(b':');
        write_value(out, value);
    }
    out.push(b'}');
}

pub fn write_value(out: &mut Vec<u8>, tree: &Value) {
    let mut packed = Vec::with_capacity(tree.size() + 32);
    put_value(&mut packed, tree);
    value(out, &mut Reader(&packed), usize::MAX).expect("a value was packed just now");
}

/// Writes a JSON string, with its quotes.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    let mut rest = text.as_bytes();
    out.reserve(rest.len() + 2);
    out.push(b'"');
    loop {
        let (plain, special) = rest.split_at(plain_length(rest));
        out.extend_from_slice(plain);
        let Some((&byte, after)) = special.split_first() else { break };
        let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        }
        rest = after;
    }
    out.push(b'"');
}

/// How many leading bytes need no escape.
fn plain_length(bytes: &[u8]) -> usize {
    let special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    // A block is tested without a branch, which compiles to a few vector instructions.
    let plain = |block: &&[u8; 32]| !block.iter().fold(false, |any, &byte| any | special(byte));
    let skipped = 32 * bytes.as_chunks().0.iter().take_while(plain).count();
    skipped + bytes[skipped..].iter().take_while(|&&byte| !special(byte)).count()
}

fn string(out: &mut Vec<u8>, reader: &mut Reader<'_>) -> Written {
    reader.text().map(|text| write_string(out, text))
}

fn number(out: &mut Vec<u8>, reader: &mut Reader<'_>) -> Written {
    out.push(b'"');
    reader.number()?.print(|piece| out.extend_from_slice(piece));
    out.push(b'"');
    Ok(())
}

fn binary(out: &mut Vec<u8>, reader: &mut Reader<'_>) -> Written {
    let bytes = reader.bytes()?;
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).map_err(|_| Corrupt)?;
    out.push(b'"');
    Ok(())
}

fn all(
    out: &mut Vec<u8>,
    reader: &mut Reader<'_>,
    [open, close]: &[u8; 2],
    one: impl Fn(&mut Vec<u8>, &mut Reader<'_>) -> Written,
) -> Written {
    out.push(*open);
    for position in 0..reader.count()? {
        if position > 0 {
            out.push(b',');
        }
        one(out, reader)?;
    }
    out.push(*close);
    Ok(())
}

fn map(out: &mut Vec<u8>, reader: &mut Reader<'_>, levels: usize) -> Written {
    all(out, reader, b"{}", |out, reader| {
        string(out, reader)?;
        out.push(b':');
        value(out, reader, levels)
    })
}

fn value(out: &mut Vec<u8>, reader: &mut Reader<'_>, levels: usize) -> Written {
    let levels = levels.checked_sub(1).ok_or(Corrupt)?;
    let tag = reader.byte()?;
    out.extend_from_slice(match tag {
        tag::S => br#"{"S":"#,
        tag::N => br#"{"N":"#,
        tag::B => br#"{"B":"#,
        tag::FALSE => br#"{"BOOL":false"#,
        tag::TRUE => br#"{"BOOL":true"#,
        tag::NULL => br#"{"NULL":true"#,
        tag::L => br#"{"L":"#,
        tag::M => br#"{"M":"#,
        tag::SS => br#"{"SS":"#,
        tag::NS => br#"{"NS":"#,
        tag::BS => br#"{"BS":"#,
        _ => return Err(Corrupt),
    });
    match tag {
        tag::S => string(out, reader)?,
        tag::N => number(out, reader)?,
        tag::B => binary(out, reader)?,
        tag::L => all(out, reader, b"[]", |out, reader| value(out, reader, levels))?,
        tag::M => map(out, reader, levels)?,
        tag::SS => all(out, reader, b"[]", string)?,
        tag::NS => all(out, reader, b"[]", number)?,
        tag::BS => all(out, reader, b"[]", binary)?,
        _ => {}
    }
    out.push(b'}');
    Ok(())
}
