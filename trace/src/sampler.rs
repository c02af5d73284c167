//! Which traces are recorded. It is decided where a command comes in, and its context carries the verdict.

use crate::Context;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// Whether a caller's own verdict stands.
    pub follows_parent: bool,
    /// From 0 to 1.
    pub ratio: f64,
}

impl Sampler {
    pub(crate) fn takes(self, trace: u128, parent: Option<Context>) -> bool {
        /// The low bits of an id are random, and these fit a float exactly.
        const RANGE: u128 = 1 << 53;
        match parent {
            Some(parent) if self.follows_parent => parent.is_sampled,
            _ => ((trace % RANGE) as f64) < self.ratio * RANGE as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn it_takes_its_share_unless_it_follows_a_parent() {
        let taken = |follows_parent, ratio, verdict: Option<bool>| {
            let (sampler, mut random) = (Sampler { follows_parent, ratio }, StdRng::seed_from_u64(1));
            let parent = verdict.map(|is_sampled| Context { trace: 1, span: 1, is_sampled });
            (0..10_000).filter(|_| sampler.takes(random.random(), parent)).count()
        };
        assert!((2_300..2_700).contains(&taken(true, 0.25, None)));
        assert_eq!([taken(true, 0.0, Some(true)), taken(false, 1.0, Some(false))], [10_000; 2]);
        assert_eq!([taken(true, 1.0, Some(false)), taken(false, 0.0, Some(true))], [0; 2]);
    }
}
