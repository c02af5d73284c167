//! The answers that clients were given, so that a command sent again has no second effect.

use std::collections::{HashMap, HashSet};

use godel_events::{
    Answer, Awaited, Code, CommandId, Error, Header, OwedReply, Record, ReplyNote, Span, Subject, TeamName, Timestamp,
};
use serde::{Deserialize, Serialize};

pub(crate) const KEPT_FOR: Span = Span::DAY;

pub(crate) type CommandKey = (TeamName, CommandId);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Answered {
    pub fingerprint: String,
    /// Of the latest answer.
    pub time: Timestamp,
    /// Given when the command was accepted or refused.
    pub first: Answer,
    pub awaits: Option<Awaited>,
    /// Given when its effect was done.
    pub last: Option<Answer>,
}

/// The answers that are not in a checkpoint yet, and those that wait for their effect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Answers {
    pub unsaved: HashMap<CommandKey, Answered>,
    waiting: HashMap<Subject, Vec<(CommandKey, Answered)>>,
    pub debts: HashMap<CommandKey, Debt>,
    pub unsaved_debts: HashSet<CommandKey>,
}

/// A reply that is still to be published, once for each time that its command was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Debt {
    pub reply: OwedReply,
    pub copies: usize,
}

/// What a record means for those who wait.
#[derive(Default)]
pub(crate) struct Noted {
    /// The earlier commands that it finishes.
    pub finished: Vec<(CommandKey, Answer)>,
    /// The replies that can be published now.
    pub due: Vec<(TeamName, OwedReply)>,
}

impl Debt {
    pub fn due(&self, team: &TeamName) -> impl Iterator<Item = (TeamName, OwedReply)> + use<> {
        std::iter::repeat_n(
            (team.clone(), self.reply.clone()),
            if self.reply.answer.is_some() { self.copies } else { 0 },
        )
    }
}

impl Answered {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.awaits.is_none() && self.time + KEPT_FOR <= now
    }

    /// Tells a retry from another command under the same id.
    pub fn check_same(&self, header: &Header) -> Result<(), Error> {
        if self.fingerprint == header.fingerprint {
            return Ok(());
        }
        let message = format!("id: `{}` was used for a different command; give each command its own id", header.id);
        Err(Error::new(Code::Conflict, message))
    }
}

impl Answers {
    /// Goes on waiting for a command that a checkpoint holds.
    pub fn await_effect(&mut self, key: &CommandKey, answered: &Answered) {
        if let Some(awaited) = &answered.awaits {
            self.waiting.entry(awaited.subject.clone()).or_default().push((key.clone(), answered.clone()));
        }
    }

    pub fn note(&mut self, record: &Record) -> Noted {
        let mut noted = Noted { finished: self.note_answers(record), due: Vec::new() };
        for (key, answer) in &noted.finished {
            if let Some(debt) = self.debts.get_mut(key) {
                debt.reply.answer = Some(answer.clone());
                noted.due.extend(debt.due(&record.team));
                self.unsaved_debts.insert(key.clone());
            }
        }
        match &record.reply {
            Some(ReplyNote::Owed(reply)) => {
                let (key, once) = ((record.team.clone(), reply.id.clone()), Debt { reply: *reply.clone(), copies: 1 });
                noted.due.extend(once.due(&record.team));
                self.debts.entry(key.clone()).and_modify(|debt| debt.copies += 1).or_insert(once);
                self.unsaved_debts.insert(key);
            }
            Some(ReplyNote::Published(id)) => {
                let key = (record.team.clone(), id.clone());
                if let Some(debt) = self.debts.remove(&key).filter(|debt| debt.copies > 1) {
                    self.debts.insert(key.clone(), Debt { copies: debt.copies - 1, ..debt });
                }
                self.unsaved_debts.insert(key);
            }
            None => {}
        }
        noted
    }

    /// Lets go of what a checkpoint now holds.
    pub fn mark_saved(&mut self) {
        (self.unsaved, self.unsaved_debts) = Default::default();
    }

    fn note_answers(&mut self, record: &Record) -> Vec<(CommandKey, Answer)> {
        let mut finished = Vec::new();
        for event in &record.events {
            let Some(subject) = event.subject() else { continue };
            let Some(waiting) = self.waiting.get_mut(&subject) else { continue };
            waiting.retain(|(key, answered)| {
                let Some(last) = answered.awaits.as_ref().and_then(|awaited| awaited.answer(event)) else {
                    return true;
                };
                let done = Answered { time: record.time, awaits: None, last: Some(last.clone()), ..answered.clone() };
                self.unsaved.insert(key.clone(), done);
                finished.push((key.clone(), last));
                false
            });
            if waiting.is_empty() {
                self.waiting.remove(&subject);
            }
        }
        if let (Some(header), Some(first)) = (&record.command, record.answer.clone()) {
            let key = (record.team.clone(), header.id.clone());
            let (fingerprint, awaits) = (header.fingerprint.clone(), record.awaits.clone());
            let answered = Answered { fingerprint, time: record.time, first, awaits, last: None };
            self.await_effect(&key, &answered);
            self.unsaved.insert(key, answered);
        }
        finished
    }

    #[cfg(test)]
    pub fn is_anything_awaited(&self) -> bool {
        !self.waiting.is_empty()
    }
}
