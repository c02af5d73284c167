//! Sends commands through a broker, and reads their replies.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::{
    Message,
    consumer::BaseConsumer,
    producer::{BaseRecord, Producer as _},
};

use super::{Broker, PARTITIONS, POLL, Producer, commit};
use crate::{
    samples::Samples,
    series::numbered,
    wait::{self, PATIENCE},
};

/// Every command that it sends must get one reply, which says `ok`.
pub struct Client {
    topic: String,
    at_once: Producer,
    one_by_one: Producer,
    replies: BaseConsumer,
    sent: u32,
}

impl Client {
    pub fn new(broker: &Broker, prefix: &str) -> Result<Self> {
        Ok(Self {
            topic: format!("{prefix}.commands"),
            at_once: broker.producer(Some(&format!("{prefix}.client")))?,
            one_by_one: broker.producer(None)?,
            replies: broker.consumer(&format!("{prefix}.replies"), 0..PARTITIONS)?,
            sent: 0,
        })
    }

    /// How long a backlog takes to be answered. It is written in one transaction, so it appears all at once.
    pub fn burst(&mut self, count: u32) -> Result<Duration> {
        let numbers = self.next_numbers(count);
        self.at_once.begin_transaction()?;
        numbers.clone().try_for_each(|number| self.send(&self.at_once, number))?;
        commit(&self.at_once)?;
        let began = Instant::now();
        self.arrivals(numbers).map(|_| began.elapsed())
    }

    /// Latencies count from when each command was due, so a stall is charged to all that it holds up.
    pub fn steady(&mut self, per_second: u32, seconds: u32) -> Result<Samples> {
        let (numbers, began) = (self.next_numbers(per_second * seconds), Instant::now());
        let schedule = || (0..).map(move |index| began + Duration::from_secs(index) / per_second);
        let send_all = || {
            numbers.clone().zip(schedule()).try_for_each(|(number, due)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                wait::go_on().and_then(|()| self.send(&self.one_by_one, number))
            })
        };
        thread::scope(|scope| {
            let (sender, arrivals) = (scope.spawn(send_all), self.arrivals(numbers.clone()));
            sender.join().ok().context("the sender panicked")??;
            Ok(arrivals?.into_iter().zip(schedule()).map(|(arrival, due)| arrival - due).collect())
        })
    }

    fn next_numbers(&mut self, count: u32) -> Range<u32> {
        self.sent += count;
        self.sent - count..self.sent
    }

    fn send(&self, producer: &Producer, number: u32) -> Result<()> {
        let command = numbered(number);
        let (team, json) = (command["team"].as_str().context("no team")?, command.to_string());
        Ok(producer.send(BaseRecord::to(&self.topic).key(team).payload(&json)).map_err(|(cause, _)| cause)?)
    }

    /// When each command's reply was read.
    fn arrivals(&self, numbers: Range<u32>) -> Result<Vec<Instant>> {
        let (mut arrivals, mut missing, mut heard_at) = (vec![None; numbers.len()], numbers.len(), Instant::now());
        while missing > 0 {
            wait::go_on()?;
            let Some(reply) = self.replies.poll(POLL).transpose()? else {
                ensure!(heard_at.elapsed() < PATIENCE, "{missing} commands got no reply");
                continue;
            };
            let text = str::from_utf8(reply.payload().unwrap_or_default())?;
            let number: u32 = str::from_utf8(reply.key().unwrap_or_default())?.parse()?;
            heard_at = Instant::now();
            match number.checked_sub(numbers.start).and_then(|index| arrivals.get_mut(index as usize)) {
                Some(arrival @ None) if text.contains(r#""ok":true"#) => *arrival = Some(heard_at),
                _ => bail!("a reply is a refusal or a repeat: {text}"),
            }
            missing -= 1;
        }
        Ok(arrivals.into_iter().flatten().collect())
    }
}
