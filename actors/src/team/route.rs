//! The runtimes on which a team lets an agent run.

use godel_events::{Candidate, Code, Error, Isolation, Migrate, Offer, Spawn};

use super::Team;

impl Team {
    /// One offer or more, in the order in which they are to be tried, and no runtime twice.
    pub(super) fn route(&self, spawn: &Spawn) -> Result<Vec<Offer>, Error> {
        let allowed = self.allowed(&spawn.candidates);
        // The administrator's explicit choice yields only to a minimum that was set explicitly.
        let is_waived = spawn.by_administrator && (spawn.isolation.is_some() || spawn.runtime.is_some());
        let minimum = self.minimum_isolation(&allowed, is_waived);
        let rollout = self.rollout.as_ref().filter(|it| spawn.runtime.is_none() && it.picks(&spawn.agent));
        let is_rolled_out = |it: &&Candidate| rollout.is_some_and(|rollout| it.answers_to(&rollout.plan.to));
        let candidates = Vec::from_iter(spawn.candidates.iter().filter(is_rolled_out).chain(allowed));
        let mut offers = self.choose(&candidates, spawn.runtime.as_deref(), spawn.isolation, minimum)?;
        if !spawn.spec.volumes.is_empty() {
            // A volume of the same name has other files on another runtime.
            offers.truncate(1);
        }
        Ok(offers)
    }

    /// Moving an agent is as explicit a choice as naming its runtime.
    pub(super) fn destinations(&self, asked: &Migrate) -> Result<Vec<Candidate>, Error> {
        let allowed = self.allowed(&asked.candidates);
        let minimum = self.minimum_isolation(&allowed, asked.by_administrator);
        let offers = self.choose(&allowed, Some(&asked.to), None, minimum);
        let as_to = |error: Error| Error { message: error.message.replace("data.runtime:", "data.to:"), ..error };
        Ok(offers.map_err(as_to)?.into_iter().map(Candidate::from).collect())
    }

    fn choose(
        &self,
        allowed: &[&Candidate],
        runtime: Option<&str>,
        isolation: Option<Isolation>,
        minimum: Isolation,
    ) -> Result<Vec<Offer>, Error> {
        let forbidden = || {
            let (team, runtimes) = (&self.name, names(allowed));
            let fix = format!("the administrator can change that with `godel team set {team} --runtimes`");
            Error::new(Code::Forbidden, format_args!("data.runtime: team {team} may use: {runtimes}; {fix}"))
        };
        let named = narrow(allowed, |it| runtime.is_none_or(|name| it.answers_to(name)), forbidden)?;
        let unsupported = || {
            let (asked, runtimes) = (isolation.unwrap_or(Isolation::Namespace), names(&named));
            let fix = "`godel provider ls` shows what each offers, and `vm` needs one of the kind kata or e2b";
            Error::new(
                Code::Unsupported,
                format_args!("data.isolation: `{asked}` is not offered by: {runtimes}; {fix}"),
            )
        };
        let suitable = narrow(&named, |it| suits(it.offer.isolation, isolation), unsupported)?;
        willing(&narrow(&suitable, |it| it.offer.isolation >= minimum, || self.too_weak(minimum))?)
    }

    pub(super) fn allowed<'a>(&self, candidates: &'a [Candidate]) -> Vec<&'a Candidate> {
        match self.settings.runtimes.as_slice() {
            [] => candidates.iter().collect(),
            names => names.iter().flat_map(|name| candidates.iter().filter(|it| it.answers_to(name))).collect(),
        }
    }

    pub(super) fn minimum_isolation(&self, allowed: &[&Candidate], is_waived: bool) -> Isolation {
        let implied = allowed.first().map(|first| first.offer.isolation).filter(|_| !is_waived);
        self.settings.min_isolation.or(implied).unwrap_or(Isolation::None)
    }

    pub(super) fn too_weak(&self, minimum: Isolation) -> Error {
        let team = &self.name;
        let fix = format!("the administrator can change that with `godel team set {team} --min-isolation`");
        Error::new(Code::Forbidden, format_args!("data.isolation: team {team} needs at least `{minimum}`; {fix}"))
    }
}

/// Those that pass, unless none does.
fn narrow<'a>(
    candidates: &[&'a Candidate],
    passes: impl Fn(&Candidate) -> bool,
    refusal: impl FnOnce() -> Error,
) -> Result<Vec<&'a Candidate>, Error> {
    let passed = Vec::from_iter(candidates.iter().copied().filter(|it| passes(it)));
    if passed.is_empty() { Err(refusal()) } else { Ok(passed) }
}

/// No isolation is had only by asking for it.
fn suits(offered: Isolation, asked: Option<Isolation>) -> bool {
    match asked {
        Some(Isolation::None) => offered == Isolation::None,
        asked => offered >= asked.unwrap_or(Isolation::Namespace),
    }
}

/// The offers of those that do not refuse the agent, or else why the best one does.
fn willing(candidates: &[&Candidate]) -> Result<Vec<Offer>, Error> {
    let mut offers: Vec<Offer> = Vec::new();
    for Candidate { offer, .. } in candidates.iter().filter(|it| it.refusal.is_none()) {
        if offers.iter().all(|earlier| earlier.runtime != offer.runtime) {
            offers.push(offer.clone());
        }
    }
    match candidates.iter().find_map(|it| it.refusal.clone()) {
        Some(refusal) if offers.is_empty() => Err(refusal),
        _ => Ok(offers),
    }
}

fn names(candidates: &[&Candidate]) -> String {
    let mut runtimes = Vec::from_iter(candidates.iter().map(|it| it.offer.runtime.as_str()));
    runtimes.dedup();
    if runtimes.is_empty() { "none that is configured".into() } else { runtimes.join(", ") }
}
