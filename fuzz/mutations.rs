//! The fuzzer's stand-in in ordinary tests: a target's seeds, with a few bytes changed.

use std::{fs, path::Path};

use proptest::{collection::vec, prelude::*, sample::Index};

/// Inputs near the files in `fuzz/seeds/<target>`.
pub fn of_seeds(target: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds").join(target);
    let files = fs::read_dir(folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
    let mut seeds: Vec<_> = files.collect();
    seeds.sort();
    let edits = vec((0..5u8, any::<[Index; 2]>(), any::<u8>()), 0..4);
    (prop::sample::select(seeds), edits).prop_map(|(mut bytes, edits)| {
        for (kind, places, byte) in edits {
            let [at, other] = places.map(|place| place.index(bytes.len()));
            let span = other..bytes.len().min(other + usize::from(byte % 16));
            match kind {
                0 => bytes[at] = byte,
                1 => bytes[at] = bytes[other],
                2 => drop(bytes.splice(at..at, bytes[span].to_vec())),
                3 if span.len() < bytes.len() => drop(bytes.drain(span)),
                _ => bytes.truncate(at.max(other) + 1),
            }
        }
        bytes
    })
}
