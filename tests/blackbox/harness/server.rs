//! A node in the foreground, on a free port of loopback.

use rustix::process::{Pid, Signal};

use super::{Api, Cli, call::Running};

/// Killed when it is dropped.
pub struct Server {
    pub url: String,
    process: Running,
    owner: Cli,
}

impl Cli {
    #[track_caller]
    pub fn serve(&self, flags: &str) -> Server {
        let process = self.call(format!("serve --listen 127.0.0.1:0 {flags}")).start();
        let url = process.prints("\n").trim().strip_prefix("listening on ").unwrap().into();
        Server { url, process, owner: self.clone() }
    }
}

impl Server {
    pub fn api(&self, key: &str) -> Api {
        Api::new(&self.url, key)
    }

    /// With a new administrator's key.
    pub fn admin(&self) -> Api {
        self.api(&self.owner.key(""))
    }

    /// A command line that reaches it over TCP.
    pub fn remote(&self, key: &str) -> Cli {
        self.owner.with_env("GODEL_URL", &self.url).with_env("GODEL_API_KEY", key)
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// Its exit code, once `signal` has ended it.
    #[track_caller]
    pub fn end(self, signal: Signal) -> i32 {
        self.process.signal(signal);
        self.process.finish().code
    }
}
