//! The README.

use super::{Block, Page, offline};
use crate::harness::{Fields, assert_mentions};

/// It stands in for example.com, which the node's settings place on loopback.
const SITE: &str = "mkdir ~/site; cd ~/site; echo 'a page' >index.html; python3 -um http.server 80 --bind 127.0.0.1";
const NETWORK: &str = "[network]\nteam_hosts = ['*', '127.0.0.1:80']\naddresses = { 'example.com' = '127.0.0.1' }";

#[test]
fn the_first_command_and_the_tour() {
    offline(|here| {
        let (mut page, reader) = (Page::open("README.md"), here.reader_with(NETWORK));
        // `tests/stranger` does it with cargo.
        let printed = reader.runs(page.take("cargo run").with("cargo run --release --", "godel"), &[]);
        let first = reader.agents("--all").remove(0);
        let shown = page.take("hello from").with("a3v25wvmd18vzzyn", first["id"].text());
        let shown = shown.with("0.000000166", first["cost"].text()).text;
        assert_mentions(&printed, &Vec::from_iter(shown.trim().split("9ms")));

        reader.types("echo 'three short words' >README.md; echo 'fn renew() {}' >lease.rs");
        reader.commits();
        let site = reader.starts(Block { place: String::new(), text: SITE.into() }, "Serving");
        let [tour, serve] = page.take("godel events").with("…", "a-key").split_before("godel serve");
        reader.runs(tour, &["agent.started", "18 README.md", "a page", "http://127.0.0.1:", "fn renew() {}"]);
        site.close();
        assert_eq!(reader.agents("").len(), 0, "the tour leaves nothing running");
        assert_mentions(&reader.types("git log --stat --branches='godel/*'"), &["NOTE"]);
        assert_eq!(reader.model.requests()[0].key.as_deref(), Some("a-key"));
        reader.starts(serve, "until the next `godel env`").close();
    });
}
