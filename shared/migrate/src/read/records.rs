//! CSV records, with the lines on which they begin and a check of their quotes.
//!
//! The `csv` crate reads anything, so after a stray quote it would fold many rows into one cell
//! without a word. Each record's own bytes are therefore kept until they have been looked at.

use std::io::{self, Read};

use anyhow::{Context, Result};
use csv::{ByteRecord, Reader, ReaderBuilder};

use super::MAX_ROW_BYTES;

pub struct Records<R> {
    reader: Reader<Kept<R>>,
    delimiter: u8,
    /// How far records have been taken, in bytes and in lines.
    offset: u64,
    line: u64,
    after_return: bool,
    pub cells: ByteRecord,
}

pub struct Record {
    pub line: u64,
    pub fault: Option<String>,
}

struct Kept<R> {
    text: R,
    bytes: Vec<u8>,
    /// The bytes before this belong to records that were taken.
    start: usize,
}

impl<R: Read> Read for Kept<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.start));
        if self.bytes.len() > MAX_ROW_BYTES {
            return Err(io::Error::other("a row is over 8 MB, or a quote is never closed"));
        }
        let amount = self.text.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..amount]);
        Ok(amount)
    }
}

impl<R: Read> Records<R> {
    pub fn new(text: R, delimiter: u8) -> Records<R> {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(delimiter).buffer_capacity(64 << 10);
        let reader = builder.from_reader(Kept { text, bytes: Vec::new(), start: 0 });
        Records {
            reader,
            delimiter,
            offset: 0,
            line: 1,
            after_return: false,
            cells: ByteRecord::new(),
        }
    }

    /// Leaves the record's cells in `self.cells`.
    pub fn next(&mut self) -> Result<Option<Record>> {
        let more = self.reader.read_byte_record(&mut self.cells);
        if !more.with_context(|| format!("at line {}", self.line))? {
            return Ok(None);
        }
        let length = (self.reader.position().byte() - self.offset) as usize;
        let kept = self.reader.get_mut();
        let raw = &kept.bytes[kept.start..][..length];
        (kept.start, self.offset) = (kept.start + length, self.offset + length as u64);

        let (blank, own) = raw.split_at(raw.iter().take_while(|it| b"\r\n".contains(it)).count());
        let mut count_lines = |bytes: &[u8]| {
            for &byte in bytes {
                self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
                self.after_return = byte == b'\r';
            }
            self.line
        };
        let line = count_lines(blank);
        let last = count_lines(own) - u64::from(own.ends_with(b"\r") || own.ends_with(b"\n"));
        let fault = quoting_fault(own, self.delimiter).map(|fault| match last > line {
            true => format!("{fault} (this takes in all up to line {last})"),
            false => fault.to_owned(),
        });
        Ok(Some(Record { line, fault }))
    }
}

/// A quote within a cell that does not begin with one is plain text, as in `5" disk`.
fn quoting_fault(record: &[u8], delimiter: u8) -> Option<&'static str> {
    enum At {
        Start,
        Plain,
        Quoted,
        Closed,
    }
    if !record.contains(&b'"') {
        return None;
    }
    let mut at = At::Start;
    for &byte in record {
        at = match (at, byte) {
            (At::Start | At::Closed, b'"') => At::Quoted,
            (At::Quoted, b'"') => At::Closed,
            (At::Quoted, _) => At::Quoted,
            (_, b'\r' | b'\n') => At::Start,
            _ if byte == delimiter => At::Start,
            (At::Closed, _) => {
                return Some(
                    "text follows a closing quote: close each quote, and double those inside",
                );
            }
            _ => At::Plain,
        };
    }
    matches!(at, At::Quoted).then_some("a quote is never closed")
}
