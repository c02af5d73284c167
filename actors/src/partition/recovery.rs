//! From the checkpoint and the journal to the state in which the last writer left the partition.

use godel_events::{Code, Error, Record};
use godel_journal::{Journal, Position, Writer};

use super::{
    Context,
    checkpoint::{Changes, Checkpoints, Dirty, Saved, encode},
    now,
};
use crate::State;

/// A long replay saves this often, which bounds its memory and keeps its progress.
const RECORDS_BETWEEN_SAVES: usize = 50_000;
const POSITIONS_PER_STRIDE: u64 = 10_000;

pub(super) struct Recovered {
    pub writer: Box<dyn Writer>,
    pub checkpoints: Checkpoints,
    pub saved: Saved,
    pub dirty: Dirty,
}

/// An error of the journal's or of a record's, as a client should hear it.
pub(crate) struct Unreadable(pub Error);

impl From<godel_journal::Error> for Unreadable {
    fn from(cause: godel_journal::Error) -> Self {
        Self(match cause {
            godel_journal::Error::Full => Error::storage_full("write to the journal"),
            cause => Error::new(Code::Unavailable, cause),
        })
    }
}

pub(super) fn recover(context: &Context) -> Result<Recovered, Unreadable> {
    let writer = context.journal.claim(context.number)?;
    let end = context.journal.end(context.number)?;
    let (checkpoints, saved, dirty) = catch_up(context, end).or_else(|Unreadable(error)| {
        if error.retryable {
            return Err(Unreadable(error));
        }
        // A record does not fit. Reading from the start tells whether the checkpoint was at fault.
        Checkpoints::discard(&context.checkpoints);
        catch_up(context, end)
    })?;
    Ok(Recovered { writer, checkpoints, saved, dirty })
}

fn catch_up(context: &Context, end: Position) -> Result<(Checkpoints, Saved, Dirty), Unreadable> {
    let (journal, partition): (&dyn Journal, _) = (&*context.journal, context.number);
    let unusable = |cause| Unreadable(Error::new(Code::Unavailable, format_args!("cannot keep checkpoints: {cause}")));
    let (mut checkpoints, mut saved) = Checkpoints::open(&context.checkpoints, journal.id(), end).map_err(unusable)?;
    let mut dirty = Dirty::default();

    while saved.position < end {
        let stride = (saved.position, end.min(Position(saved.position.0 + POSITIONS_PER_STRIDE)));
        saved.position = godel_journal::replay(journal, partition, stride, |bytes| {
            let record = Record::decode(bytes).map_err(Unreadable)?;
            saved.state.replay(&record).map_err(Unreadable)?;
            saved.answers.note(&record);
            dirty.note(&record);
            Ok::<_, Unreadable>(())
        })?;
        if dirty.records >= RECORDS_BETWEEN_SAVES
            && checkpoints.save(saved.position, &changes(&saved.state, &dirty), &saved.answers.unsaved, now()).is_ok()
        {
            dirty = Dirty::default();
            saved.answers.unsaved.clear();
        }
    }
    Ok((checkpoints, saved, dirty))
}

fn changes(state: &State, dirty: &Dirty) -> Changes {
    Changes {
        teams: dirty.teams.iter().filter_map(|name| Some((name.clone(), encode(state.teams.get(name)?)))).collect(),
        agents: dirty.agents.iter().map(|id| (id.clone(), state.agents.get(id).map(encode))).collect(),
    }
}
