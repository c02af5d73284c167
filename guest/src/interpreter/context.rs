//! One context: its interpreter, which starts at the first run, and the runs that take turns in it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    sync::{Mutex, mpsc},
    time::sleep,
};

use crate::{
    process::{self, Command, Reach, Watcher},
    server::Sandbox,
    wire::{self, Base64, Code, ContextInfo, Data, Delivery, Event, Execute, Fault},
};

const KERNEL: &str = include_str!("kernel.py");
/// What the kernel writes after a run's last line. JSON cannot hold it.
const END_OF_RUN: u8 = 0;
/// An interrupt can come before the code begins, and code can catch one.
const INTERRUPT_EVERY: Duration = Duration::from_secs(2);
const MAX_COMPLAINT_BYTES: usize = 4 << 10;

pub struct Context {
    pub info: ContextInfo,
    /// Holding it is having the turn.
    kernel: Mutex<Option<Kernel>>,
    /// The interpreter, for those who do not wait for their turn.
    command: RefCell<Option<Rc<Command>>>,
    is_closed: Cell<bool>,
}

struct Kernel {
    command: Rc<Command>,
    watcher: Watcher,
}

impl Context {
    pub fn new(info: ContextInfo) -> Self {
        Self { info, kernel: Mutex::default(), command: RefCell::default(), is_closed: Cell::new(false) }
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.kill();
    }

    /// Ends the run under way. The next one starts afresh.
    pub async fn restart(&self) {
        if let Some(command) = self.kill() {
            command.until(|state| state.exit.is_some()).await;
        }
    }

    /// Sends `client` lines of JSON, and interrupts the code if it leaves.
    pub async fn run(self: Rc<Self>, sandbox: Rc<Sandbox>, request: Execute, client: mpsc::Sender<Bytes>) {
        let mut slot = tokio::select! {
            biased;
            () = client.closed() => return,
            slot = self.kernel.lock() => slot,
        };
        let Execute { code, env_vars, sandbox_env, .. } = request;
        let ran = async {
            let kernel = slot.take().filter(|kernel| !kernel.command.has_ended());
            let mut kernel = kernel.map_or_else(|| self.start(&sandbox, sandbox_env), Ok)?;
            let order = format!("{}\n", json!({ "code": code, "env": env_vars.unwrap_or_default() }));
            kernel.run(order.as_bytes(), &client).await.map(|()| kernel)
        };
        match ran.await {
            Ok(kernel) => *slot = Some(kernel),
            Err(Fault { message, .. }) => {
                let error = json!({ "type": "error", "name": "ContextLost", "value": message, "traceback": "" });
                let _ = client.send(format!("{error}\n").into()).await;
            }
        }
    }

    fn kill(&self) -> Option<Rc<Command>> {
        self.command.take().inspect(|command| command.signal(Signal::KILL, Reach::Group))
    }

    fn start(&self, sandbox: &Rc<Sandbox>, envs: BTreeMap<String, String>) -> Result<Kernel, Fault> {
        if self.is_closed.get() {
            return Err(Fault::new(Code::NotFound, "the context was removed"));
        }
        let ContextInfo { id, language, cwd } = &self.info;
        let args = ["-c", KERNEL, language].map(String::from).into();
        let start = wire::Start {
            process: wire::Config { cmd: "python3".into(), args, envs, cwd: Some(cwd.clone()) },
            // No task's id has a space.
            tag: Some(format!("interpreter {id}")),
            godel: Some(wire::Options { delivery: Delivery::Tethered, ..wire::Options::default() }),
            ..wire::Start::default()
        };
        let command = process::run(sandbox, start, None)?;
        self.command.replace(Some(command.clone()));
        Ok(Kernel { watcher: Watcher::attach(command.clone(), Some(0))?, command })
    }
}

impl Kernel {
    /// An error means that the interpreter has ended.
    async fn run(&mut self, order: &[u8], client: &mpsc::Sender<Bytes>) -> Result<(), Fault> {
        let Self { command, watcher } = self;
        let steer = async {
            let _ = command.feed(None, order, false).await;
            client.closed().await;
            loop {
                command.signal(Signal::INT, Reach::Group);
                sleep(INTERRUPT_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            relayed = relay(watcher, client) => relayed,
            never = steer => never,
        }
    }
}

async fn relay(watcher: &mut Watcher, client: &mpsc::Sender<Bytes>) -> Result<(), Fault> {
    // What an interpreter says as it fails to start.
    let mut complaint = Vec::new();
    loop {
        match watcher.next_event().await {
            Some(Event::Data(Data { stdout: Some(Base64(lines)), .. })) => {
                let end = memchr::memchr(END_OF_RUN, &lines);
                let _ = client.send(lines.slice(..end.unwrap_or(lines.len()))).await;
                if end.is_some() {
                    return Ok(());
                }
            }
            Some(Event::Data(Data { stderr: Some(Base64(text)), .. })) => {
                complaint.extend(text.iter().take(MAX_COMPLAINT_BYTES - complaint.len()));
            }
            Some(Event::End(wire::End { status, .. })) => {
                let complaint = String::from_utf8_lossy(&complaint);
                let message = format!("the interpreter ended ({status}), and the next run starts afresh\n{complaint}");
                return Err(Fault::new(Code::Internal, message.trim_end()));
            }
            Some(_) => {}
            None => return Err(Fault::new(Code::Internal, "the interpreter has ended")),
        }
    }
}
