//! Starts the Python process, and words its death.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use godel_events::{Code, Error};

use super::{
    capture::{self, Capture},
    delivery,
    exchange::Outcome,
    requests::Desk,
    wire::{self, Done, Frames},
};
use crate::{
    context::Context,
    sandbox::{Input, Output, Sandbox},
};

const BOOT: &str = include_str!("../../python/boot.py");
/// Making a `str` of this size is mostly page faults.
const HUGE_PAGES_CHARACTERS: u64 = 8_000_000;
const START_TIMEOUT: Duration = Duration::from_secs(120);
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_WORDS_BYTES: usize = 2_000;

macro_rules! modules {
    ($($name:literal),*) => {
        [$((concat!("godel_repl__", $name), include_str!(concat!("../../python/godel_repl/", $name, ".py")))),*]
    };
}

fn environment(wants_huge_pages: bool, bytecode: Option<&str>) -> BTreeMap<String, String> {
    let modules = modules!(
        "aggregate",
        "calls",
        "failure",
        "lazy",
        "link",
        "lookup",
        "names",
        "patterns",
        "session",
        "threads",
        "windows"
    );
    let package = ("godel_repl", include_str!("../../python/godel_repl/__init__.py"));
    let settings = [("PYTHONHASHSEED", "0"), ("PYTHONUTF8", "1")];
    let tuning = wants_huge_pages.then_some(("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"));
    modules
        .into_iter()
        .chain([package])
        .chain(bytecode.map(|hex| ("godel_repl__bytecode", hex)))
        .chain(settings)
        .chain(tuning)
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

pub struct Interpreter {
    pub input: Arc<dyn Input>,
    pub output: BoxStream<'static, Output>,
    pub frames: Frames,
    pub printed: Capture,
}

impl Interpreter {
    pub async fn start(mut desk: Desk<'_>, is_lazy: bool, bytecode: Option<&str>) -> Result<Self, Error> {
        let argv = ["python3", "-S", "-c", BOOT].map(str::to_owned).to_vec();
        let environment = environment(!is_lazy && desk.context.characters() > HUGE_PAGES_CHARACTERS, bytecode);
        let (program, opening) =
            tokio::join!(desk.sandbox.start(argv, environment), opening(desk.sandbox, desk.context, is_lazy));
        let program = program.map_err(cannot_start)?;
        let mut interpreter = Self {
            input: program.input.into(),
            output: program.output,
            frames: Frames::default(),
            printed: Capture::default(),
        };
        let outcome = interpreter.exchange(opening?, &mut desk, START_TIMEOUT).await.map_err(cannot_start)?;
        interpreter.printed.take();
        let problem = match outcome {
            Outcome::Ended(Done { error: None, .. }) => return Ok(interpreter),
            Outcome::Ended(Done { error: Some(error), .. }) => capture::tidy(&error, LAST_WORDS_BYTES),
            Outcome::Interrupted(..) | Outcome::Stuck(_) => format!("it was not ready within {START_TIMEOUT:?}"),
        };
        Err(Error::new(Code::SandboxFailed, format_args!("the REPL cannot load its context: {problem}")))
    }

    pub fn absorb(&mut self, output: Option<Output>) -> Result<(), Error> {
        let how = match output {
            Some(Output::Stdout(bytes)) => {
                self.frames.push(&bytes);
                return Ok(());
            }
            Some(Output::Stderr(bytes)) => {
                self.printed.push(&bytes);
                return Ok(());
            }
            Some(Output::Ended(how)) => how,
            None => "its sandbox went away".into(),
        };
        let mut message = format!("the Python interpreter died: {how}");
        let last_words = self.printed.take().ending(LAST_WORDS_BYTES);
        if !last_words.trim().is_empty() {
            message = format!("{message}. Its last output was:\n{}", last_words.trim_end());
        }
        Err(Error::new(Code::SandboxFailed, message))
    }

    /// A send mostly fails because the program has ended, and how it ended says more.
    pub async fn explain(&mut self, failure: Error) -> Error {
        let death = async {
            loop {
                let output = self.output.next().await;
                self.frames = Frames::default();
                if let Err(death) = self.absorb(output) {
                    return death;
                }
            }
        };
        tokio::time::timeout(LAST_WORDS_TIMEOUT, death).await.unwrap_or(failure)
    }
}

async fn opening(sandbox: &dyn Sandbox, context: &Context, is_lazy: bool) -> Result<Vec<u8>, Error> {
    let length = context.characters();
    let (form, content) = if is_lazy {
        ("length", length.to_string())
    } else if length <= delivery::MAX_INLINE_BYTES as u64 {
        ("text", context.read(0..length).await?)
    } else {
        ("file", delivery::upload(sandbox, context.stream()).await?)
    };
    Ok(wire::command(&["open", form, &content]))
}

fn cannot_start(error: Error) -> Error {
    let message = format!("cannot start the REPL, which needs python3 (3.9 or later) in its sandbox: {error}");
    Error { message, ..error }
}
