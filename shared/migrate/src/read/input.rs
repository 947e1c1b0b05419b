//! One file: its bytes and their checksum, then gzip, then text, then rows.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use md5::{Digest, Md5};
use xxhash_rust::xxh3::Xxh3Default;

use super::{Reading, Sink, csv, lines};
use crate::flags::Format;
use crate::place::{Listing, Place};
use crate::progress::Progress;

const CHUNK_BYTES: u64 = 4 << 20;
const TEXT_BUFFER_BYTES: usize = 128 << 10;

pub struct Input {
    pub place: Place,
    pub name: String,
    pub bytes: u64,
    pub promise: Option<Promise>,
}

/// What a manifest says of a file.
pub struct Promise {
    pub items: u64,
    /// In hexadecimal.
    pub checksum: Option<(Algorithm, String)>,
}

#[derive(Clone, Copy)]
pub enum Algorithm {
    Md5,
    Sha256,
}

enum Hasher {
    Md5(Md5),
    Sha256(ring::digest::Context),
}

impl Algorithm {
    pub fn of(self, content: &[u8]) -> String {
        let mut hasher = self.hasher();
        hasher.update(content);
        hasher.finish()
    }

    fn hasher(self) -> Hasher {
        match self {
            Algorithm::Md5 => Hasher::Md5(Md5::new()),
            Algorithm::Sha256 => Hasher::Sha256(ring::digest::Context::new(&ring::digest::SHA256)),
        }
    }
}

impl Hasher {
    fn update(&mut self, bytes: &[u8]) {
        match self {
            Hasher::Md5(state) => state.update(bytes),
            Hasher::Sha256(state) => state.update(bytes),
        }
    }

    fn finish(self) -> String {
        match self {
            Hasher::Md5(state) => hex::encode(state.finalize()),
            Hasher::Sha256(state) => hex::encode(state.finish()),
        }
    }
}

impl Input {
    pub fn promised(
        place: &Place,
        present: &Listing,
        name: String,
        promise: Promise,
    ) -> Result<Input> {
        let missing = || format!("{} is missing, though the manifest lists it", place.show(&name));
        let bytes = *present.get(&name).with_context(missing)?;
        Ok(Input { place: place.clone(), name, bytes, promise: Some(promise) })
    }

    pub fn shown(&self) -> String {
        self.place.show(&self.name)
    }

    /// Answers with a hash of the file. The first pass, which shows progress, checks the checksum.
    pub(super) fn read(
        &self,
        reading: &Reading,
        first: Option<&Progress>,
        sink: Sink,
    ) -> Result<u128> {
        let promised = first.and(self.promise.as_ref()).and_then(|it| it.checksum.as_ref());
        let mut chunks = Chunks {
            input: self,
            offset: 0,
            chunk: Bytes::new(),
            digest: Xxh3Default::new(),
            checksum: promised.map(|(algorithm, _)| algorithm.hasher()),
            progress: first,
        };
        let mut sink_failure = None;
        let outcome = self.decode(&mut chunks, reading, &mut |line, found| {
            sink(line, found).map_err(|cause| anyhow::anyhow!("{}", sink_failure.insert(cause)))
        });
        let failed = || format!("cannot read {}", self.shown());
        // Damage explains whatever else went wrong, so it is told first.
        if let Some((_, expected)) = promised {
            io::copy(&mut chunks, &mut io::sink()).with_context(failed)?;
            let matches = chunks.checksum.is_some_and(|hasher| hasher.finish() == *expected);
            ensure!(matches, "{} is damaged: its checksum does not match", self.shown());
        }
        sink_failure.map_or_else(|| outcome.with_context(failed), Err)?;
        Ok(chunks.digest.digest128())
    }

    fn decode(&self, chunks: &mut Chunks<'_>, reading: &Reading, sink: Sink) -> Result<()> {
        let plain: Box<dyn Read> = match chunks.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(chunks)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => bail!("it is compressed with zstd: unpack it first"),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                bail!("it is a workbook or a zip archive: save it as CSV, or unpack it")
            }
            _ => Box::new(chunks),
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
        let mut text = BufReader::with_capacity(TEXT_BUFFER_BYTES, text);
        let name = self.name.to_lowercase();
        let by_name = match name.trim_end_matches(".gz").rsplit('.').next() {
            Some("csv" | "tsv") => Some(Format::Csv),
            Some("json" | "jsonl" | "ndjson") => Some(Format::Json),
            _ => None,
        };
        // Decoding hands over the first bytes by themselves, which may all be blank.
        let mut start = Vec::new();
        text.by_ref().take(4096).read_to_end(&mut start)?;
        let is_json = match reading.format.or(by_name) {
            Some(format) => format == Format::Json,
            None => matches!(start.trim_ascii_start(), [b'{' | b'[', ..]),
        };
        let text = Read::chain(start.as_slice(), text);
        if is_json { lines::read(text, reading, sink) } else { csv::read(text, reading, sink) }
    }
}

/// Each chunk is a request of its own, so no connection has to outlast a slow import.
struct Chunks<'a> {
    input: &'a Input,
    offset: u64,
    chunk: Bytes,
    digest: Xxh3Default,
    checksum: Option<Hasher>,
    progress: Option<&'a Progress>,
}

impl BufRead for Chunks<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let Input { place, name, bytes, .. } = self.input;
        if self.chunk.is_empty() && self.offset < *bytes {
            let range = self.offset..(self.offset + CHUNK_BYTES).min(*bytes);
            self.chunk = place.read(name, range).map_err(io::Error::other)?;
            self.offset += self.chunk.len() as u64;
            self.digest.update(&self.chunk);
            self.checksum.iter_mut().for_each(|hasher| hasher.update(&self.chunk));
            self.progress.inspect(|progress| progress.advance(self.chunk.len() as u64));
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.advance(amount);
    }
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}
