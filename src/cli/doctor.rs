//! `godel doctor`: what this host can enforce, found by trying it.

use godel_providers::{Diagnosis, Status, diagnose};

use super::{
    FAILED, Session,
    print::{self, row},
};
use crate::config::Config;

pub fn doctor(session: &Session) -> anyhow::Result<u8> {
    let config = Config::load(session.common.flags())?;
    let diagnosis = diagnose(&config.data_dir.folder("sandboxes")?);
    session.present(&diagnosis, describe)?;
    Ok(if diagnosis.confined { 0 } else { FAILED })
}

fn describe(Diagnosis { findings, .. }: &Diagnosis) -> String {
    let rows = findings.iter().map(|finding| {
        let status = match finding.status {
            Status::Ok => "ok",
            Status::Limited => "limited",
            Status::Failed => "failed",
        };
        row![finding.name, status, finding.detail]
    });
    let fixes = findings.iter().filter_map(|finding| Some(format!("\n{}: {}\n", finding.name, finding.fix.as_ref()?)));
    [print::table(rows)].into_iter().chain(fixes).collect()
}
