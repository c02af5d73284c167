use super::*;

/// Shrinks the windows, so that a short text has many borders.
const SETUP: &str = "
import re
from godel_repl import patterns, windows
text = str(context)
windows.WINDOW, windows.PAGE, windows.MAX_STRING, patterns.REACH = 257, 16, 2000, 40
";

const COMPARISON: &str = r#"
for view, part in [(context, text), (context.view(1001, -7), text[1001:-7]), (context.view(5, 2), '')]:
    assert len(view) == len(part)
    assert list(view.lines()) == part.splitlines()
    for size, overlap in [(1, 0), (100, 0), (700, 99)]:
        chunks = list(view.chunks(size, overlap))
        assert ''.join(c[overlap if n else 0:] for n, c in enumerate(chunks)) == part
        assert chunks == [part[v.start - view.start:][:size] for v in view.views(size, overlap)]
    for a, b in [(0, 9), (250, 900), (-5, None), (9, 3)]:
        assert view[a:b] == part[a:b]
    for p in [r'\d+', r'a*', r'(?m)^.*$', r'^\w', r'\w\s*\Z', r'(?<=é)(\d)(x)?', r'\b', r'|a', r'z+', r'\n(?=7)']:
        spans = [(m.span(), m.group(), m.groups()) for m in view.finditer(p)]
        assert spans == [(m.span(), m.group(), m.groups()) for m in re.finditer(p, part)], p
        assert view.findall(p) == re.findall(p, part), p
    for s in ['aa', '😀\r\n', '399 ', 'a', 'none', 'z' * 300]:
        assert (view.count(s), view.find(s, 300), s in view) == (part.count(s), part.find(s, 300), s in part), s
"#;

async fn session() -> Session {
    let line = |n: usize| format!("{n} {}é{} 😀\r\n", "a".repeat(n % 7), n % 13);
    let text = [(0..200).map(line).collect(), "z".repeat(900), (200..400).map(line).collect()].concat();
    let mut session = Session::with(Context::from_text(text), PATIENT, true).await;
    session.output(SETUP).await;
    session
}

#[tokio::test]
async fn it_agrees_with_a_str_across_every_border() {
    session().await.output(COMPARISON).await;
}

#[tokio::test]
async fn it_refuses_to_become_one_string_and_says_what_to_do() {
    let mut session = session().await;
    for code in
        ["print(context)", "f'{context}'", "'a' + context", "context.split()", "list(context)", "llm_query(context)"]
    {
        assert!(session.error(code).await.contains("context.chunks(size)"), "{code}");
    }
    assert_eq!(session.output("rlm_agent('q', context[2:5002])").await, "'q|é0 😀\\r\\n1 |5000'");
}

#[tokio::test]
async fn a_scan_keeps_neither_memory_nor_files() {
    let text = format!("{}needle\n", "hay ".repeat(250)).repeat(70_000);
    let mut session = Session::new("").await;
    session.repl = Repl::start(session.sandbox.clone(), Context::from_text(text), PATIENT).await.unwrap();
    let code = "
found = list(context.finditer('needle'))
first = next(context.lines())
peak_kb = int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])
len(found), found[-1].end() == len(context) - 1, peak_kb < 70_000";
    assert_eq!(session.output(code).await, "(70000, True, True)");
    // What was fetched ahead for `lines` is read before the next command is.
    session.output("pass").await;
    assert_eq!(session.files_left(), 0);
}
