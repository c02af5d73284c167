//! Whether a team may have one more agent, and on which runtime.

use std::fmt::Display;

use godel_events::{Code, Cpu, Error, Isolation, Offer, Size, Spawn};

use super::Team;

impl Team {
    /// Its quotas must also have room for `spare` more like it.
    pub(crate) fn admit(&self, spawn: &Spawn, spare: u32) -> Result<Offer, Error> {
        let offer = self.choose_offer(spawn)?;
        if self.roster.get(&spawn.agent).is_some() {
            return Err(Error::new(Code::Conflict, format_args!("agent {} exists", spawn.agent)).retryable());
        }
        if let Some(name) = &spawn.spec.name
            && let Some(holder) = self.roster.named(name)
        {
            let message = format!("agent {holder} is named {name} already; stop it or choose another name");
            return Err(Error::new(Code::Conflict, message));
        }
        spawn.spec.snapshot.iter().try_for_each(|snapshot| self.require_snapshot(snapshot))?;
        self.check_quotas(spawn, u64::from(spare) + 1)?;
        Ok(offer)
    }

    fn check_quotas(&self, spawn: &Spawn, count: u64) -> Result<(), Error> {
        let (settings, asked) = (&self.settings, spawn.spec.resources);
        let cpu = (self.roster.cpu_millis() + u64::from(asked.cpu.millis()) * count).try_into().unwrap_or(u32::MAX);
        let memory = self.roster.memory_bytes().saturating_add(asked.memory.bytes().saturating_mul(count));
        self.check_quota("agents", self.roster.len() + count, settings.max_agents.map(u64::from))?;
        self.check_quota("cpu", Cpu::from_millis(cpu), settings.max_cpu)?;
        self.check_quota("memory", Size::from_bytes(memory), settings.max_memory)
    }

    fn check_quota<T: PartialOrd + Display>(&self, what: &str, needed: T, quota: Option<T>) -> Result<(), Error> {
        let Some(quota) = quota.filter(|quota| needed > *quota) else { return Ok(()) };
        let team = &self.name;
        let fix = format!("stop an agent, or raise it with `godel team set {team} --max-{what}`");
        let message = format!("this agent would take team {team} to {needed} {what}, past its quota of {quota}; {fix}");
        Err(Error::new(Code::QuotaExceeded, message))
    }

    fn choose_offer(&self, spawn: &Spawn) -> Result<Offer, Error> {
        let team = &self.name;
        let allowed: Vec<&Offer> = match self.settings.runtimes.as_slice() {
            [] => spawn.offers.iter().collect(),
            names => {
                names.iter().flat_map(|name| spawn.offers.iter().filter(move |offer| offer.runtime == *name)).collect()
            }
        };
        // The administrator's explicit choice yields only to a minimum that was set explicitly.
        let is_waived = spawn.by_administrator && (spawn.isolation.is_some() || spawn.runtime.is_some());
        let implied = allowed.first().map(|first| first.isolation).filter(|_| !is_waived);
        let minimum = self.settings.min_isolation.or(implied).unwrap_or(Isolation::None);

        let on_runtime = |offer: &&&Offer| spawn.runtime.as_ref().is_none_or(|runtime| offer.runtime == *runtime);
        let as_asked = |offer: &&&Offer| match spawn.isolation {
            Some(Isolation::None) => offer.isolation == Isolation::None,
            asked => offer.isolation >= asked.unwrap_or(Isolation::Namespace),
        };
        if let Some(offer) = allowed.iter().filter(on_runtime).filter(as_asked).find(|offer| offer.isolation >= minimum)
        {
            return Ok((*offer).clone());
        }

        let mut runtimes: Vec<_> = allowed.iter().map(|offer| offer.runtime.as_str()).collect();
        runtimes.dedup();
        let runtimes = if runtimes.is_empty() { "none that is configured".into() } else { runtimes.join(", ") };
        Err(if allowed.iter().find(on_runtime).is_none() {
            Error::new(Code::Forbidden, format_args!("data.runtime: team {team} may use: {runtimes}"))
        } else if allowed.iter().filter(on_runtime).any(|offer| as_asked(&offer)) {
            let fix = format!("the administrator can change that with `godel team set {team} --min-isolation`");
            Error::new(Code::Forbidden, format_args!("data.isolation: team {team} needs at least `{minimum}`; {fix}"))
        } else {
            let asked = spawn.isolation.unwrap_or(Isolation::Namespace);
            Error::new(Code::Unsupported, format_args!("data.isolation: `{asked}` is not offered by: {runtimes}"))
        })
    }
}
