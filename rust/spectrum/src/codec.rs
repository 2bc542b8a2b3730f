//! Compression of whole files, and of the blocks in Hadoop's containers.

use std::io::{self, BufRead, BufReader, Read, Write};

use columnar::{Result, unsupported};
use serde::{Deserialize, Serialize};

/// Far above the blocks that any writer makes.
pub(crate) const BLOCK_LIMIT: usize = 1 << 30;

pub(crate) type Input = Box<dyn Read + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Zstd,
    /// In Hadoop's framing, or in Snappy's own.
    Snappy,
    /// Hadoop's default, which is zlib.
    Deflate,
}

impl Compression {
    /// By a file's extension, a table property or a Hadoop codec's class. `None` if the name is no codec's.
    pub fn named(name: &str) -> Result<Option<Self>> {
        Ok(Some(match name.to_ascii_lowercase().trim_end_matches("codec") {
            "none" => Self::None,
            "gz" | "gzip" => Self::Gzip,
            "bz2" | "bzip2" => Self::Bzip2,
            "zst" | "zstd" | "zstandard" => Self::Zstd,
            "snappy" | "sz" => Self::Snappy,
            "deflate" | "default" => Self::Deflate,
            codec @ ("lzo" | "lzop" | "lz4" | "xz" | "br" | "zip") => unsupported!("the compression {codec}"),
            _ => return Ok(None),
        }))
    }

    pub(crate) fn of_file(url: &str) -> Result<Self> {
        let extension = url.rsplit_once('.').map_or("", |(_, extension)| extension);
        let named = Self::named(extension).map_err(|cause| cause.within(format_args!("file {url}")))?;
        Ok(named.filter(|_| extension != "default").unwrap_or(Self::None))
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Zstd => ".zst",
            Self::Snappy => ".snappy",
            Self::Deflate => ".deflate",
        }
    }

    pub(crate) fn decoder<'a>(self, raw: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::None => Box::new(raw),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(raw)),
            Self::Zstd => Box::new(zstd::Decoder::new(raw)?),
            Self::Deflate => Box::new(flate2::read::ZlibDecoder::new(raw)),
            Self::Snappy => {
                let mut raw = BufReader::new(raw);
                match raw.fill_buf()?.first() {
                    Some(0xFF) => Box::new(snap::read::FrameDecoder::new(raw)),
                    _ => Box::new(HadoopSnappy { raw, left: 0, chunk: io::Cursor::default() }),
                }
            }
        })
    }

    pub(crate) fn decompress(self, block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        if self.decoder(block)?.take(BLOCK_LIMIT as u64).read_to_end(out)? == BLOCK_LIMIT {
            return Err(io::Error::other("a block is larger than the limit of 1 GB"));
        }
        Ok(())
    }

    /// One member of a file. Members may simply follow one another, so threads can compress them apart.
    pub(crate) fn compress(self, text: Vec<u8>) -> Result<Vec<u8>> {
        fn through<W: Write>(mut encoder: W, text: &[u8], finish: fn(W) -> io::Result<Vec<u8>>) -> io::Result<Vec<u8>> {
            encoder.write_all(text)?;
            finish(encoder)
        }
        use bzip2::write::BzEncoder;
        use flate2::write::GzEncoder;
        Ok(match self {
            Self::None => text,
            Self::Gzip => through(GzEncoder::new(Vec::new(), flate2::Compression::new(4)), &text, GzEncoder::finish)?,
            Self::Bzip2 => {
                through(BzEncoder::new(Vec::new(), bzip2::Compression::default()), &text, BzEncoder::finish)?
            }
            Self::Zstd => zstd::encode_all(text.as_slice(), 0)?,
            Self::Snappy => {
                let mut framed = Vec::new();
                // Hadoop's readers have a buffer of 256 KB.
                for block in text.chunks(128 << 10) {
                    let chunk = snap::raw::Encoder::new().compress_vec(block).map_err(io::Error::from)?;
                    framed.extend(
                        [block.len(), chunk.len()]
                            .into_iter()
                            .flat_map(|length| (length as u32).to_be_bytes())
                            .chain(chunk),
                    );
                }
                framed
            }
            Self::Deflate => unsupported!("writing with the compression deflate"),
        })
    }
}

/// Appends exactly `length` bytes, allocating only as they arrive: the length may come from a damaged file.
pub(crate) fn read_exactly(input: &mut impl Read, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
    if length > BLOCK_LIMIT {
        return Err(io::Error::other("a block's length is negative or above the limit of 1 GB"));
    }
    out.reserve(length.min(1 << 22));
    if input.take(length as u64).read_to_end(out)? < length { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

pub(crate) fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// Blocks, each its full length and then raw Snappy chunks behind their own lengths.
struct HadoopSnappy<R> {
    raw: BufReader<R>,
    /// Of the block.
    left: usize,
    chunk: io::Cursor<Vec<u8>>,
}

impl<R: Read> Read for HadoopSnappy<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.chunk.fill_buf()?.is_empty() {
            if self.left == 0 && self.raw.fill_buf()?.is_empty() {
                return Ok(0);
            }
            let length = u32::from_be_bytes(read_array(&mut self.raw)?) as usize;
            if self.left == 0 {
                self.left = length;
                continue;
            }
            let mut chunk = Vec::new();
            read_exactly(&mut self.raw, length, &mut chunk)?;
            // Snappy cannot shrink anything to less than a twenty-second.
            let size = snap::raw::decompress_len(&chunk)?;
            self.left =
                self.left.checked_sub(size).filter(|_| size / 32 <= length).ok_or(io::ErrorKind::InvalidData)?;
            self.chunk = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(&chunk)?);
        }
        self.chunk.read(out)
    }
}
