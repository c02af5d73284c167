//! A mutation fuzzer that needs no special build. It is seeded, so a failure comes again.
//!
//! For a long run: `GODEL_FUZZ_CASES=5000000 tests/run fuzz`.

use std::{
    env,
    panic::{self, AssertUnwindSafe},
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

const USUAL_CASES: u64 = 10_000;
const AWKWARD_NUMBERS: &[&str] = &[
    "0",
    "-1",
    "0.0000000001",
    "65536",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "18446744073709551616",
    "340282366920938463463374607431768211456",
    "1e308",
    "null",
];
const AWKWARD_TEXTS: &[&str] =
    &["é", "🦀", "\0", "\\u0000", "\\ud800", "..", "/", " ", ",", ".", ":", "\"", "[", "{", "\n", "\u{feff}"];

/// Gives `check` damaged samples. It says whether the parser took the input, and panics if it misbehaved.
///
/// Some inputs must be taken and some refused, or the run has shown nothing.
#[track_caller]
pub fn fuzz(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8]) -> bool) {
    let cases = env::var("GODEL_FUZZ_CASES").map_or(USUAL_CASES, |it| it.parse().expect("GODEL_FUZZ_CASES is a count"));
    let (mut random, mut taken) = (StdRng::seed_from_u64(1), 0);
    let samples = Vec::from_iter(samples.iter().map(AsRef::as_ref));
    for _ in 0..cases {
        let mut input = pick(&samples, &mut random).to_vec();
        for _ in 0..random.random_range(1..=3) {
            damage(&mut input, pick(&samples, &mut random), &mut random);
        }
        match panic::catch_unwind(AssertUnwindSafe(|| check(&input))) {
            Ok(is_taken) => taken += u64::from(is_taken),
            Err(_) => panic!("the input was b\"{}\"", input.escape_ascii()),
        }
    }
    assert!((1..cases).contains(&taken), "{taken} of {cases} inputs were taken");
}

fn damage(input: &mut Vec<u8>, other: &[u8], random: &mut StdRng) {
    let start = random.random_range(0..=input.len());
    let end = random.random_range(start..=input.len().min(start + 8));
    let (place, new) = match random.random_range(0..8) {
        0 => (start..end, Vec::new()),
        1 => (start..end, vec![pick(&[0, 1, 0x7f, 0xff], random); end - start]),
        2 => (start..input.len().min(start + 1), vec![random.random()]),
        3 => (start..start, pick(AWKWARD_TEXTS, random).into()),
        4 => (start..end, input[start..end].repeat(pick(&[2, 3, 300], random))),
        5 => (start..input.len(), other[random.random_range(0..=other.len())..].into()),
        _ => {
            let first = start + input[start..].iter().take_while(|it| !it.is_ascii_digit()).count();
            let digits = input[first..].iter().take_while(|it| it.is_ascii_digit()).count();
            (first..first + digits, pick(AWKWARD_NUMBERS, random).into())
        }
    };
    input.splice(place, new);
}

fn pick<T: Copy>(choices: &[T], random: &mut StdRng) -> T {
    *choices.choose(random).expect("there is a choice")
}
