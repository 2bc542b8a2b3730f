use columnar::Array;
use columnar::hash::hash_array;
use serde::{Deserialize, Serialize};

const INDEX_BITS: u32 = 9;
const REGISTERS: usize = 1 << INDEX_BITS;

/// A HyperLogLog count of distinct values, within about 5%. Sketches merge, so each segment keeps its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sketch(Vec<u8>);

impl Default for Sketch {
    fn default() -> Self {
        Self(vec![0; REGISTERS])
    }
}

impl Sketch {
    pub const REGISTERS: usize = REGISTERS;

    pub fn from_registers(registers: &[i64]) -> Self {
        Self(registers.iter().map(|&register| register as u8).collect())
    }

    pub fn registers(&self) -> Vec<i64> {
        self.0.iter().map(|&register| register.into()).collect()
    }

    pub fn add(&mut self, values: &Array) {
        for hash in hash_array(&values.without_nulls()) {
            // The top bits choose the slice, so they are not random within one.
            let register = &mut self.0[hash as usize % REGISTERS];
            *register = (*register).max((hash >> INDEX_BITS | 1 << 40).trailing_zeros() as u8 + 1);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(mine, &theirs)| *mine = theirs.max(*mine));
    }

    pub fn estimate(&self) -> f64 {
        let registers = REGISTERS as f64;
        let harmonic: f64 = self.0.iter().map(|&register| 1.0 / (1u64 << register) as f64).sum();
        let estimate = 0.7213 / (1.0 + 1.079 / registers) * registers * registers / harmonic;
        match self.0.iter().filter(|&&register| register == 0).count() {
            empty @ 1.. if estimate < 2.5 * registers => registers * (registers / empty as f64).ln(),
            _ => estimate,
        }
    }
}
