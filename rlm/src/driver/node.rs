//! One node: a model that writes code, turn by turn, until it has an answer.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use godel_events::{
    Code, Error, Model, Token,
    tree::{Excerpt, NodeStart, Purpose, Seat, Step, TreeEnding, TreeReason, Verdict},
};

use super::{Run, doubt, internal, locked, services::Turn, stopped, token_of};
use crate::{
    context::Context,
    model::{Message, Prompt, Role},
    prompt::{self, Briefing},
    repl::Repl,
    reply::{self, Ending},
};

const TITLE_BYTES: usize = 200;
/// Past this, old output is left out, so that a long run still fits in a model's window.
const TRANSCRIPT_BYTES: usize = 240_000;
const LEFT_OUT: &str = "[This turn's output is no longer shown. Its variables are still there.]";

pub(super) struct Node {
    pub run: Arc<Run>,
    pub start: NodeStart,
    pub context: Context,
    query: Option<String>,
    pub model: Model,
    /// How often it has asked for each thing.
    occurrences: Mutex<HashMap<Token, u32>>,
}

/// What came of a reply's code.
enum Progress {
    Answer(String),
    Outputs(Vec<String>),
}

/// Tells the tree if a node is dropped halfway, as when its parent stops waiting for it.
struct Unfinished<'a>(Option<&'a Node>);

impl Node {
    pub async fn root(run: Arc<Run>, context: Context) -> Result<Self, Error> {
        let (question, model) = (run.spec.question.clone(), run.spec.model.clone());
        Self::new(run, None, Some(question), context, model).await
    }

    /// `parent` has the turn that asks for it.
    pub async fn new(
        run: Arc<Run>,
        parent: Option<(&Self, u32)>,
        query: Option<String>,
        context: Context,
        model: Model,
    ) -> Result<Self, Error> {
        let digest = token_of(&[query.as_deref().unwrap_or_default(), context.digest().await?.as_str()]);
        let asked = token_of(&[digest.as_str(), &model.alias]);
        let node = parent.map_or(asked.clone(), |(parent, _)| {
            token_of(&[parent.id().as_str(), asked.as_str(), &parent.count(&asked).to_string()])
        });
        let title = match &query {
            Some(query) => query.clone(),
            None => context.read(0..context.characters().min(TITLE_BYTES as u64)).await?,
        };
        let start = NodeStart {
            node,
            parent: parent.map(|(parent, _)| parent.id().clone()),
            turn: parent.map_or(0, |(_, turn)| turn),
            depth: parent.map_or(1, |(parent, _)| parent.start.depth + 1),
            digest,
            model: model.alias.clone(),
            title: title[..title.floor_char_boundary(TITLE_BYTES)].into(),
            characters: context.characters(),
        };
        Ok(Self { run, start, context, query, model, occurrences: Mutex::default() })
    }

    pub fn id(&self) -> &Token {
        &self.start.node
    }

    pub fn can_recurse(&self) -> bool {
        self.start.depth < self.run.spec.limits.max_depth
    }

    /// How often it had asked for this before.
    pub fn count(&self, asked: &Token) -> u32 {
        *locked(&self.occurrences).entry(asked.clone()).and_modify(|count| *count += 1).or_default()
    }

    /// From its start to its end on the record. Gives its answer, and where that is stored.
    pub async fn live(&self) -> Result<(String, Excerpt), TreeEnding> {
        let run = &self.run;
        let level = &run.levels[self.start.depth as usize - 1];
        let _place = run.unless_stopped(level.acquire()).await.map_err(|_| stopped())?;
        let mut unfinished = Unfinished(Some(self));
        let outcome = match run.step(Step::StartNode(self.start.clone())).await {
            Ok(Verdict::Go) => self.converse().await,
            Ok(_) => Err(stopped()),
            Err(refusal) => Err(internal(refusal)),
        };
        let outcome = match outcome {
            Ok(answer) => {
                let stored = run.or_halt(run.scribe.store(answer.clone()).await).await;
                stored.map(|stored| (answer, stored)).map_err(internal)
            }
            Err(ending) => Err(ending),
        };
        let result = outcome.as_ref().map(|(_, stored)| stored.clone()).map_err(error_for);
        // What a node makes of refusals is not kept, lest a resumed tree take it for an answer.
        if !run.winding_down.is_cancelled() {
            unfinished.0 = None;
            run.or_halt(run.step(Step::FinishNode(self.id().clone(), result)).await).await.map_err(internal)?;
        }
        outcome
    }

    async fn converse(&self) -> Result<String, TreeEnding> {
        let (run, max_turns) = (&self.run, self.run.spec.limits.max_turns);
        // A sandbox that cannot start should be found out before any model is paid. A child may need none.
        let mut repl = if self.start.parent.is_none() { Some(self.start_repl().await?) } else { None };
        let briefing = Briefing {
            query: self.query.as_deref(),
            context: &self.context,
            can_recurse: self.can_recurse(),
            has_embeddings: run.spec.embedding_model.is_some(),
            max_turns,
        };
        let opening =
            prompt::opening(&briefing).await.map_err(|error| TreeEnding::new(TreeReason::ContextFailed, error))?;
        let mut transcript = vec![
            Message { role: Role::System, content: prompt::system(&briefing) },
            Message { role: Role::User, content: opening },
        ];
        // Of what was said and done, not of our own words: more turns or a new release must not void the record.
        let mut gist =
            token_of(&[self.start.digest.as_str(), &format!("{} {}", briefing.can_recurse, briefing.has_embeddings)]);
        for number in 1..=max_turns {
            let turn = Turn::of(self, number);
            let reply = async {
                turn.call(turn.plan(Purpose::Turn, &self.model, &Prompt::Chat(transcript.clone()), Some(&gist))?).await
            }
            .await;
            let reply = reply.map_err(|error| TreeEnding::new(TreeReason::ModelFailed, error))?;
            let outputs = match self.act_on(&reply, &turn, &mut repl).await? {
                Progress::Answer(answer) => return Ok(answer),
                Progress::Outputs(outputs) => outputs,
            };
            gist = outputs.iter().fold(token_of(&[gist.as_str(), &reply]), |gist, it| token_of(&[gist.as_str(), it]));
            // Some servers refuse an empty message.
            let content = if reply.trim().is_empty() { "(no reply)".into() } else { reply };
            transcript.push(Message { role: Role::Assistant, content });
            transcript.push(Message { role: Role::User, content: prompt::feedback(&outputs, number, max_turns) });
            shorten(&mut transcript);
        }
        let message = format!("{} had no answer at the end of turn {max_turns}, its last", self.model.alias);
        Err(TreeEnding::new(TreeReason::MaxTurns, message))
    }

    async fn act_on(&self, reply: &str, turn: &Turn<'_>, repl: &mut Option<Repl>) -> Result<Progress, TreeEnding> {
        let reply::Reply { blocks, ending } = reply::parse(reply);
        let mut outputs = Vec::new();
        for code in blocks {
            let executed = self.repl(repl).await?.run(&code, turn).await.map_err(sandbox_failed)?;
            if let Some(answer) = executed.answer {
                outputs.push(executed.output);
                return Ok(self.conclude(answer, outputs));
            }
            if self.start.parent.is_none() {
                let draft = executed.draft.filter(|draft| !draft.is_empty());
                let printed = Some(executed.output.clone()).filter(|output| !output.trim().is_empty());
                let mut shown = locked(&self.run.draft);
                *shown = draft.or(printed).or(shown.take());
            }
            outputs.push(executed.output + &turn.take_failures());
            // What follows was written in the belief that this block would work.
            if executed.failed {
                return Ok(Progress::Outputs(outputs));
            }
        }
        match ending {
            Some(Ending::Text(answer)) => {
                let is_variable = match repl.as_mut().filter(|_| doubt::is_name(&answer)) {
                    Some(repl) => repl.variable(&answer).await.map_err(sandbox_failed)?.is_ok(),
                    None => false,
                };
                match self.once(doubt::about_prose(&answer, is_variable, &outputs), &answer) {
                    Some(question) => outputs.push(question),
                    None => return Ok(Progress::Answer(answer)),
                }
            }
            Some(Ending::Variable(name)) => {
                match self.repl(repl).await?.variable(&name).await.map_err(sandbox_failed)? {
                    Ok(answer) => return Ok(self.conclude(answer, outputs)),
                    Err(problem) => outputs.push(problem),
                }
            }
            None => {}
        }
        Ok(Progress::Outputs(outputs))
    }

    fn conclude(&self, answer: String, mut outputs: Vec<String>) -> Progress {
        let Some(question) = self.once(doubt::about_value(&answer), &answer) else { return Progress::Answer(answer) };
        outputs.push(question);
        Progress::Outputs(outputs)
    }

    /// A model that gives the same answer again means it.
    fn once(&self, question: Option<String>, answer: &str) -> Option<String> {
        question.filter(|_| self.count(&token_of(&[answer])) == 0)
    }

    async fn repl<'a>(&self, repl: &'a mut Option<Repl>) -> Result<&'a mut Repl, TreeEnding> {
        match repl {
            Some(repl) => Ok(repl),
            None => Ok(repl.insert(self.start_repl().await?)),
        }
    }

    async fn start_repl(&self) -> Result<Repl, TreeEnding> {
        let run = &self.run;
        let seat =
            Seat { tree: run.directives.borrow().tree.clone(), node: self.id().clone(), driver: run.driver.clone() };
        let sandbox = match run.unless_stopped(run.host.sandbox(seat)).await.map_err(|_| stopped())? {
            Err(refusal) if refusal.code == Code::BudgetExhausted => {
                run.halt(TreeEnding::new(TreeReason::BudgetExhausted, refusal)).await;
                return Err(stopped());
            }
            sandbox => sandbox.map_err(sandbox_failed)?,
        };
        let (context, block_timeout) = (self.context.clone(), run.spec.limits.block_timeout.into());
        match self.start.parent {
            None => Repl::start(sandbox, context, block_timeout).await,
            Some(_) => Repl::start_among(sandbox, context, block_timeout, &run.bytecode).await,
        }
        .map_err(sandbox_failed)
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let Some(node) = self.0 else { return };
        if !node.run.winding_down.is_cancelled() && !node.run.closing.is_cancelled() {
            let (run, error) = (node.run.clone(), Error::new(Code::Conflict, "its parent stopped waiting for it"));
            let step = Step::FinishNode(node.id().clone(), Err(error.retryable()));
            node.run.in_flight.spawn(async move { run.step(step).await });
        }
    }
}

fn shorten(transcript: &mut [Message]) {
    let mut bytes: usize = transcript.iter().map(|message| message.content.len()).sum();
    let [_system, _opening, earlier @ .., _latest] = transcript else { return };
    for output in earlier.iter_mut().filter(|it| matches!(it.role, Role::User) && it.content.len() > LEFT_OUT.len()) {
        if bytes > TRANSCRIPT_BYTES {
            bytes -= output.content.len() - LEFT_OUT.len();
            output.content = LEFT_OUT.into();
        }
    }
}

fn sandbox_failed(error: Error) -> TreeEnding {
    TreeEnding::new(TreeReason::SandboxFailed, error)
}

/// As its parent's code is told.
pub(super) fn error_for(ending: &TreeEnding) -> Error {
    let code = match ending.reason {
        TreeReason::ModelFailed | TreeReason::MaxTurns => Code::ModelFailed,
        TreeReason::SandboxFailed => Code::SandboxFailed,
        _ => Code::Internal,
    };
    Error::new(code, ending.message.as_deref().unwrap_or(ending.reason.as_str()))
}
