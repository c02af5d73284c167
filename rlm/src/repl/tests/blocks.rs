use super::*;

#[tokio::test]
async fn the_context_arrives_unchanged_and_leaves_no_file() {
    for copies in [0, 1, 100_000] {
        let mut session = Session::new(&"a\r\né\0😀".repeat(copies)).await;
        let code = format!("type(context) is str and context == 'a\\r\\né\\0😀' * {copies}");
        assert_eq!(session.output(&code).await, "True");
        assert_eq!(session.files_left(), 0);
    }
}

#[tokio::test]
async fn all_output_is_captured_in_order_and_ordinary_python_works() {
    let cases = [
        ("import os, sys\nprint(1)\nos.system('echo 2; cat')\nprint(3, file=sys.stderr)\n'4'", "1\n2\n3\n'4'"),
        ("try: input()\nexcept EOFError: print('end')", "end"),
        ("print('\\ud800é', end='')", "\\ud800é"),
        ("x = 1\nexit()\nx = 2", ""),
        ("sys.stdout.close(); os.close(1); os.close(2)", ""),
        ("print(x); os.system('echo 2');", "1\n2\n0"),
        ("context = 5\ndel llm_query", "[`context` is reserved, and was put back. Use another name.]"),
        ("context, llm_query('a')", "('text', '<a>')"),
        (
            "import pickle, dataclasses\n@dataclasses.dataclass\nclass P: x: int\npickle.loads(pickle.dumps(P(1)))",
            "P(x=1)",
        ),
        ("print(SHOW_VARS())", "Variables: answer (dict), x (int), P (type)"),
        ("[name for name in os.environ if 'godel' in name]", "[]"),
        ("if os.fork(): os.wait()", ""),
    ];
    Session::new("text").await.expect(&cases).await;
}

#[tokio::test]
async fn an_error_keeps_variables_and_shows_only_the_models_lines() {
    let mut session = Session::new("").await;
    session.output("import json\ndef f():\n    return json.loads('')").await;
    let shown = "hi\nTraceback (most recent call last):\n  block 2, line 3\n    f()\n  block 1, line 3, in f\n    \
                 return json.loads('')\nJSONDecodeError: Expecting value: line 1 column 1 (char 0)";
    assert_eq!(session.error("paid = llm_query('a')\nprint('hi', end='')\nf()").await, shown);
    assert_eq!(session.output("paid").await, "'<a>'");
    assert!(session.error("x = 1\ny = = 2").await.ends_with("line 2\n    y = = 2\nSyntaxError: invalid syntax"));
    assert!(session.error("def g(): g()\ng()").await.len() < 600);
    assert!(session.error("exit(3)").await.ends_with("SystemExit: 3"));

    let long = session.error("print('head' + 'é' * 9_000_000 + 'tail')\nraise ValueError('x' * 99_999 + 'y')").await;
    assert!(long.starts_with("headé") && long.contains("étail\n") && long.contains("ValueError: x"));
    assert!(long.ends_with("xy") && long.len() < 20_000);
}

#[tokio::test]
async fn every_way_to_answer_works() {
    let mut session = Session::new("").await;
    let draft = session.run("answer['content'] = 'so far'").await;
    assert_eq!((draft.answer, draft.draft.as_deref()), (None, Some("so far")));
    session.error("answer['ready'] = True\n1 / 0").await;
    assert_eq!(session.run("pass").await.answer, None);
    let cases = [
        ("answer['content'] = [1]; answer['ready'] = True", "[1]"),
        ("answer = {'content': 'new', 'ready': True}", "new"),
        ("FINAL(7)\nFINAL(1 / 0)", "7"),
        ("out = 'a b'\nFINAL_VAR('out')", "a b"),
        ("FINAL_VAR(out)", "a b"),
        ("answer = 'plain'\nFINAL_VAR('answer')", "plain"),
        ("answer['content'] = answer; answer['ready'] = True", "plain"),
    ];
    for (code, answer) in cases {
        assert_eq!(session.run(code).await.answer.as_deref(), Some(answer), "{code}");
    }
    assert_eq!(session.repl.variable("out").await.unwrap().unwrap(), "a b");
    assert_eq!(session.repl.variable("answer").await.unwrap().unwrap(), "plain");
    let unknown = session.repl.variable("nope").await.unwrap().unwrap_err();
    assert!(unknown.contains("no variable 'nope'") && unknown.contains("out (str)"), "{unknown}");
}

#[tokio::test]
async fn a_replay_prints_the_same() {
    let code = "import random\nprint(set('abcdefgh'), random.random(), object(), map(str, []))\n{}[lambda: 0]";
    let first = Session::new("").await.error(code).await;
    assert_eq!(Session::new("").await.error(code).await, first);
    assert!(first.contains("<object object> <map object>") && first.ends_with("KeyError: <function <lambda>>"));
}

#[tokio::test]
async fn a_hung_block_is_stopped_but_waiting_for_a_model_is_not() {
    let mut session = Session::with(Context::from_text("text".into()), Duration::from_secs(2), false).await;
    assert_eq!(session.output("x = llm_query('slow')").await, "");
    let shown = "on\nThe block was stopped because it ran for more than 2s. Your variables are kept.";
    assert_eq!(session.error("print('on')\nwhile True: pass").await, shown);
    assert_eq!(session.output("x").await, "'<slow>'");
}

#[tokio::test]
async fn a_block_that_ignores_the_interrupt_costs_its_variables() {
    let mut session = Session::with(Context::from_text("text".into()), Duration::from_secs(2), false).await;
    let code = "import time\nprint('on')\nwhile True:\n    try: time.sleep(9)\n    except BaseException: pass";
    let shown = session.error(code).await;
    assert!(shown.starts_with("on\n") && shown.ends_with("your variables are gone."), "{shown}");
    assert_eq!(session.output("context, 'time' in globals()").await, "('text', False)");
}

#[tokio::test]
async fn threads_fail_and_stop_like_their_block() {
    let mut session = Session::with(Context::from_text(String::new()), Duration::from_secs(2), false).await;
    let shown =
        session.output("import threading\nt = threading.Thread(target=lambda: 1 / 0)\nt.start(); t.join()").await;
    assert!(shown.ends_with("division by zero") && !shown.contains("threading.py"), "{shown}");
    let spin = "def spin():\n    while True: pass\nt = threading.Thread(target=spin)\nt.start(); t.join()";
    assert!(session.error(spin).await.ends_with("Your variables are kept."));
    session.output("while t in threading.enumerate(): pass").await;
}

#[tokio::test]
async fn a_flood_is_stopped() {
    let mut session = Session::new("").await;
    let shown = session.error("while True: print('x' * 1_000_000)").await;
    assert!(shown.len() < 11_000 && shown.contains("printed more than 256 MiB"));
    assert_eq!(session.output("1").await, "1");
}

#[tokio::test]
async fn a_dead_or_garbled_interpreter_is_a_clear_failure() {
    let cases = [
        ("import os\nprint('last words')\nos._exit(3)", "exit status: 3. Its last output was:\nlast words"),
        ("from godel_repl import link\nlink.posix.write(link.OUTBOUND, b'junk')", "bytes that are no frame"),
        ("from godel_repl import link\nnext(link.request('read', 5, 9))", "a range outside the context"),
    ];
    for (code, cause) in cases {
        let mut session = Session::new("").await;
        let error = session.repl.run(code, &session.echo).await.unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
    let start = Repl::start(LocalSandbox::with_path("/nowhere".into()), Context::from_text(String::new()), PATIENT);
    assert!(start.await.err().unwrap().message.contains("needs python3"));
}
