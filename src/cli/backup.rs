//! `node backup` and `node restore`, which work on the data folder itself.

use std::path::Path;

use anyhow::bail;

use super::{FAILED, Session, Usage, print};
use crate::{client::Endpoint, config::Config, node::backup};

pub async fn back_up(session: &Session, folder: &Path) -> anyhow::Result<()> {
    let config = local_config(session)?;
    let copied = backup::back_up(&config, folder).await?;
    let (shown, records, files) = (folder.display(), copied.records, copied.files);
    print::remark(format_args!("{shown} has {records} records, and {files} new files"));
    print::remark(match config.installation_key {
        Some(_) => "keep GODEL_INSTALLATION_KEY too, which is not in it",
        None => "it holds the installation's key, so guard it as you do the data folder",
    });
    session.present(&copied, |_| String::new())
}

pub async fn restore(session: &Session, folder: &Path) -> anyhow::Result<u8> {
    let restored = backup::restore(&local_config(session)?, folder).await?;
    let (records, files) = (restored.copied.records, restored.copied.files);
    print::remark(format_args!("restored {records} records and {files} files; `godel verify` checks the records"));
    if !restored.has_key {
        print::remark("the backup has no key; to open its secrets, set GODEL_INSTALLATION_KEY as the old node had it");
    }
    match restored.damaged.as_deref() {
        None => print::remark("the backup has no checksums, so its files were not checked"),
        Some([]) => {}
        Some(all @ [first, ..]) => print::remark(format_args!(
            "{} of the backup's files are missing or damaged, such as {first}; `--json` lists them. \
             Restore another copy if you have one",
            all.len()
        )),
    }
    session.present(&restored, |_| String::new())?;
    Ok(if restored.damaged.is_some_and(|files| !files.is_empty()) { FAILED } else { 0 })
}

fn local_config(session: &Session) -> anyhow::Result<Config> {
    match session.endpoint()? {
        Endpoint::Local(local) => Ok(local.config.clone()),
        Endpoint::Remote(_) => bail!(Usage("run this on the node's own host, without GODEL_URL".into())),
    }
}
