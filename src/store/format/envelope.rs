//! What every stored record is wrapped in: a version byte, a compression byte, JSON, and a CRC-32 of all that.

use std::{
    borrow::Cow,
    io::{Read, Write},
};

use lz4_flex::frame::{FrameDecoder, FrameEncoder};
use serde::{Serialize, de::DeserializeOwned};

use crate::store::StoreError;

pub const VERSION: u8 = 1;
pub const PLAIN: u8 = 0;
pub const LZ4: u8 = 1;
pub const LZ4_FRAME: u8 = 2;
const SMALLEST_COMPRESSED: usize = 1024;
/// Longer JSON is compressed as it is written, since a large pool's runs to hundreds of megabytes.
const LONGEST_HELD: usize = 256 * 1024;
const INFALLIBLE: &str = "stored types have no maps, and a vector takes any write";

#[derive(smart_default::SmartDefault)]
pub struct Envelope {
    #[default(Vec::with_capacity(8 * SMALLEST_COMPRESSED))]
    json: Vec<u8>,
    /// What came before `json`.
    frame: Option<FrameEncoder<Vec<u8>>>,
}

impl Envelope {
    pub fn add(&mut self, opening: &str, value: &impl Serialize) {
        self.json.extend(opening.as_bytes());
        serde_json::to_writer(&mut self.json, value).expect(INFALLIBLE);
        if self.json.len() > LONGEST_HELD {
            let frame = self.frame.get_or_insert_with(|| FrameEncoder::new(vec![VERSION, LZ4_FRAME]));
            frame.write_all(&self.json).expect(INFALLIBLE);
            self.json.clear();
        }
    }

    pub fn seal(mut self, closing: &str) -> Vec<u8> {
        self.json.extend(closing.as_bytes());
        let mut payload = match self.frame {
            Some(mut frame) => {
                frame.write_all(&self.json).expect(INFALLIBLE);
                frame.finish().expect(INFALLIBLE)
            }
            None if self.json.len() < SMALLEST_COMPRESSED => [&[VERSION, PLAIN], &self.json[..]].concat(),
            None => [&[VERSION, LZ4], &lz4_flex::compress_prepend_size(&self.json)[..]].concat(),
        };
        payload.extend(checksum(&payload));
        payload
    }
}

/// A changed digit would otherwise still be good JSON, and SQLite keeps no checksums of its own.
pub fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

pub fn open<T: DeserializeOwned>(payload: &[u8]) -> Result<T, StoreError> {
    // The checksum has passed, so whatever is not understood was written on purpose.
    serde_json::from_slice(&unseal(payload)?).map_err(|error| StoreError::Newer(error.to_string()))
}

pub fn unseal(payload: &[u8]) -> Result<Cow<'_, [u8]>, StoreError> {
    let corrupt = |error: &dyn std::fmt::Display| StoreError::Corrupt(format!("a record cannot be read: {error}"));
    let sealed = payload.split_last_chunk().filter(|(content, sum)| checksum(content) == **sum);
    let (payload, _) = sealed.ok_or_else(|| corrupt(&"its checksum is wrong"))?;
    match payload {
        [VERSION, PLAIN, json @ ..] => Ok(Cow::Borrowed(json)),
        [VERSION, LZ4, packed @ ..] => {
            lz4_flex::decompress_size_prepended(packed).map(Cow::Owned).map_err(|error| corrupt(&error))
        }
        [VERSION, LZ4_FRAME, packed @ ..] => {
            let mut json = Vec::new();
            FrameDecoder::new(packed).read_to_end(&mut json).map_err(|error| corrupt(&error))?;
            Ok(Cow::Owned(json))
        }
        [VERSION, packing, ..] => Err(StoreError::Newer(format!("compression {packing}"))),
        [version, _, ..] => Err(StoreError::Newer(format!("format {version}"))),
        _ => Err(corrupt(&"it has no header")),
    }
}
