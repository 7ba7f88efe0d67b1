//! Arrays as bytes: base64 in a request, or the body of an `.npy` file.
//!
//! The kernel evaluator's codec is strict and knows only our own format. The lint must read whatever
//! another evaluator may send: any of numpy's numeric types, in either byte order and alphabet.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

/// Shorter texts are too often words or ids.
const SHORTEST_BASE64: usize = 32;

/// One of numpy's types of number.
#[derive(Clone, Copy)]
pub struct Dtype {
    /// numpy's letter, or `B` for bfloat16.
    kind: char,
    pub bytes: usize,
    big_endian: bool,
}

impl Dtype {
    /// Reads a name such as `float32`, or a code such as `<f4`.
    pub fn parse(name: &str) -> Option<Self> {
        let bare = name.trim_start_matches(['<', '>', '=', '|']);
        let (word, size) = bare.split_at(bare.find(char::is_numeric).unwrap_or(bare.len()));
        let (kind, bytes) = match (word, size.parse::<usize>().ok()) {
            ("bool" | "?", None) | ("b", Some(1)) => ('u', 1),
            ("bfloat", Some(16)) => ('B', 2),
            ("float", Some(bits @ (16 | 32 | 64)))
            | ("int" | "uint", Some(bits @ (8 | 16 | 32 | 64)))
            | ("complex", Some(bits @ (64 | 128))) => (word.chars().next()?, bits / 8),
            ("f", Some(bytes @ (2 | 4 | 8)))
            | ("i" | "u", Some(bytes @ (1 | 2 | 4 | 8)))
            | ("c", Some(bytes @ (8 | 16))) => (word.chars().next()?, bytes),
            _ => return None,
        };
        let big_endian = name.starts_with('>');
        Some(Self { kind, bytes, big_endian })
    }

    /// The numbers in `data`. A complex number is two.
    pub fn numbers(self, data: &[u8]) -> impl Iterator<Item = f64> {
        let width = self.bytes >> u8::from(self.kind == 'c');
        data.chunks_exact(width).map(move |bytes| {
            let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
            let bits = if self.big_endian {
                bytes.iter().fold(0, append)
            } else {
                bytes.iter().rfold(0, append)
            };
            let spare = 64 - 8 * width;
            match (self.kind, width) {
                ('u', _) => bits as f64,
                ('i', _) => ((bits << spare) as i64 >> spare) as f64,
                ('B', _) => f32::from_bits((bits as u32) << 16).into(),
                // Half precision, moved into single's fields and scaled by the gap in their biases.
                (_, 2) => {
                    let single = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
                    f64::from(f32::from_bits(single as u32)) * 2_f64.powi(112)
                }
                (_, 4) => f32::from_bits(bits as u32).into(),
                _ => f64::from_bits(bits),
            }
        })
    }
}

/// As Python's `b64encode`, `encodebytes` or `urlsafe_b64encode` write it.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    let text = text.replace('\n', "");
    BASE64_STANDARD.decode(&text).ok().or_else(|| BASE64_URL_SAFE.decode(&text).ok())
}

/// Whether a text that nothing declares is base64, and not a digest, a name or a gene.
pub fn looks_like_base64(text: &str) -> bool {
    if text.starts_with("data:") && text.contains(";base64,") {
        return true;
    }
    let has = |class: fn(&u8) -> bool| text.as_bytes().iter().any(class);
    let mixed = || {
        let varied = has(u8::is_ascii_digit) || has(|byte| b"+/".contains(byte)) || text.len() > 99;
        has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && varied
    };
    text.len() >= SHORTEST_BASE64
        && (text.ends_with('=')
            || text.contains("AAAAAAAA") && has(|b| !b"ACGTUN".contains(b))
            || mixed())
        && decode(text).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dtype_reads_as_numpy_reads_it() {
        let read =
            |name, data: &[u8]| Dtype::parse(name).unwrap().numbers(data).collect::<Vec<_>>();
        assert_eq!(read("float64", &1.5_f64.to_le_bytes()), [1.5]);
        assert_eq!(read(">f4", &1.5_f32.to_be_bytes()), [1.5]);
        assert_eq!(read("float16", &[0x00, 0xbe]), [-1.5]);
        assert_eq!(read("bfloat16", &[0xc0, 0x3f]), [1.5]);
        assert_eq!(read("<i2", &[0xfe, 0xff, 1, 0]), [-2.0, 1.0]);
        assert_eq!(read("|u1", &[0xfe]), [254.0]);
        assert_eq!(read("complex64", &[0; 8]), [0.0, 0.0]);
        assert!(Dtype::parse("<U8").is_none() && Dtype::parse("int0").is_none());
    }

    #[test]
    fn digests_names_and_genes_are_not_base64() {
        let numbers: Vec<_> = (0..6).flat_map(|n| f64::from(n).to_le_bytes()).collect();
        assert!(looks_like_base64(&BASE64_STANDARD.encode(numbers)));
        assert!(looks_like_base64(&BASE64_STANDARD.encode([0; 64])));
        for text in [
            "0123456789abcdef".repeat(4),
            "ACGTAAAAAAAA".repeat(20),
            "AnIdentifierOfThirtyTwoCharacter".into(),
        ] {
            assert!(!looks_like_base64(&text), "{text}");
        }
    }
}
