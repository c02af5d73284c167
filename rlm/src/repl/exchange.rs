//! One command, from sending it to its result: serving what the code asks, and watching the clock.

use std::{mem, time::Duration};

use futures_util::{StreamExt, future::OptionFuture};
use godel_events::Error;
use tokio::time::{Instant, sleep};

use super::{interpreter::Interpreter, requests::Desk, wire::Done};

/// Output is dropped as it comes, but carrying it still costs the node.
pub const FLOOD_BYTES: usize = 256 << 20;
const MAX_UNSENT_BYTES: usize = 1 << 20;
const SIGINT: i32 = 2;

#[derive(Clone, Copy)]
pub enum Stop {
    Timeout,
    Flood,
}

pub enum Outcome {
    Ended(Done),
    Interrupted(Stop, Done),
    /// The interrupt did not end it, or ended the interpreter.
    Stuck(Stop),
}

impl Interpreter {
    pub async fn exchange(&mut self, command: Vec<u8>, desk: &mut Desk<'_>, limit: Duration) -> Result<Outcome, Error> {
        let input = self.input.clone();
        let (mut unsent, mut sending) = (command, None);
        let (mut done, mut stop) = (None, None);
        let mut time_left = limit;
        loop {
            // What a thread asks after the result waits for the next command.
            while done.is_none()
                && desk.has_room()
                && let Some(fields) = self.frames.pop()?
            {
                match fields.first().map(String::as_str) {
                    Some("done") => done = Some(Done::parse(&fields)?),
                    _ => desk.accept(fields, stop.is_some())?,
                }
            }
            if sending.is_none() && !unsent.is_empty() {
                sending = Some(input.send(mem::take(&mut unsent).into()));
            }
            let is_settled = sending.is_none() && desk.is_idle() && self.printed.is_complete();
            match (done.take_if(|_| is_settled), stop) {
                (Some(done), None) => return Ok(Outcome::Ended(done)),
                (Some(done), Some(stop)) => return Ok(Outcome::Interrupted(stop, done)),
                (None, Some(stop)) if time_left.is_zero() => return Ok(Outcome::Stuck(stop)),
                (None, None) if time_left.is_zero() || self.printed.bytes() > FLOOD_BYTES => {
                    stop = Some(if time_left.is_zero() { Stop::Timeout } else { Stop::Flood });
                    time_left = limit.clamp(Duration::from_secs(2), Duration::from_secs(5));
                    if let Err(failure) = input.signal(SIGINT).await {
                        return Err(self.explain(failure).await);
                    }
                }
                (None, _) => {}
            }

            let can_queue = unsent.len() < MAX_UNSENT_BYTES;
            let is_excused = can_queue && desk.keeps_code_waiting() && (stop.is_none() || done.is_some());
            let began = Instant::now();
            tokio::select! {
                // Whatever is ready leaves in one send.
                biased;
                () = desk.write_ready(&mut unsent, MAX_UNSENT_BYTES), if can_queue && !desk.is_idle() => {}
                Some(sent) = OptionFuture::from(sending.as_mut()) => match sent {
                    Ok(()) => sending = None,
                    Err(failure) => return Err(self.explain(failure).await),
                },
                output = self.output.next(), if !self.frames.is_full() => {
                    if let Err(death) = self.absorb(output) {
                        return stop.map(Outcome::Stuck).ok_or(death);
                    }
                }
                () = sleep(time_left), if !is_excused => {}
            }
            if !is_excused {
                time_left = time_left.saturating_sub(began.elapsed());
            }
        }
    }
}
