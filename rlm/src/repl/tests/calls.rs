use super::*;
use crate::context::{Contexts, Source};

#[tokio::test]
async fn calls_take_what_models_pass() {
    let cases = [
        ("llm_query('a', model='m')", "'m<a>'"),
        ("llm_query_batched(p for p in ('a', 'fail', b'b', '\\ud800'))", "['<a>', 'Error: it failed', '<b>', '<?>']"),
        ("llm_query([{'role': 'system', 'content': 's'}, {'role': 'user', 'content': 'u'}])", "'<system: s\\nu>'"),
        ("llm_query_batched('one'), llm_query_batched([])", "(['<one>'], [])"),
        ("llm_query('é' * 300_000) == '<' + 'é' * 300_000 + '>'", "True"),
        ("llm_query_batched(range(1000)) == [f'<{n}>' for n in range(1000)]", "True"),
    ];
    let mut session = Session::new("").await;
    session.expect(&cases).await;
    assert!(session.error("llm_query_batched(range(10**9))").await.contains("a batch can have 10,000"));
    assert_eq!(*session.echo.batches.lock().unwrap(), [1, 4, 1, 1, 1, 1000]);
    assert_eq!(session.files_left(), 0);
}

#[tokio::test]
async fn children_get_text_or_a_piece_of_the_context() {
    let cases = [
        ("rlm_query('task'), rlm_query_batched(['a'])", "('-|task|4', ['-|a|1'])"),
        ("rlm_agent('q', slice(-4, None))", "'q|tail|4'"),
        ("rlm_agent_batched('q', [context, ['a', 'b']])", "['q|😀headxxx|50009', 'q|a\\nb|3']"),
        ("rlm_agent_batched([('a', 'x'), ('b', 'y')]) == rlm_agent_batched(['a', 'b'], ['x', 'y'])", "True"),
        ("rlm_agent('q', context[1:40_000])", "'q|headxxxx|39999'"),
        ("from godel_repl.calls import _Finder\n_Finder().refer_to(context[1:40_000])", "('span', '1 40000')"),
    ];
    Session::new(&format!("😀head{}tail", "x".repeat(50_000))).await.expect(&cases).await;
}

#[tokio::test]
async fn calls_overlap_and_their_results_outlive_the_block() {
    let threads = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(16)\n\
                   list(pool.map(llm_query, ['wait', *range(200), 'release']))[::201]";
    let cases = [
        (
            "each = llm_query_as_completed(['a', 'wait', 'b'])\nsorted([next(each), next(each)])\nr = llm_query('release')",
            "",
        ),
        ("list(each)", "[(1, '<wait>')]"),
        (threads, "['<wait>', '<release>']"),
        ("futures = [pool.submit(llm_query, n) for n in range(200)]", ""),
        ("[f.result() for f in futures] == [f'<{n}>' for n in range(200)]", "True"),
        ("all([next(each) for each in [llm_query_as_completed([n]) for n in range(3000)]])", "True"),
    ];
    Session::new("").await.expect(&cases).await;
}

#[tokio::test]
async fn aggregation_tolerates_failures_and_says_so() {
    let cases = [
        ("map_reduce(list('abcde'), str, ''.join, fan_in=2)", "'<<<<a><b>><<c><d>>><<<e>>>>'"),
        ("map_reduce('ab\\ncd\\ne', lambda c: c.strip(), ''.join, chunk_size=4)", "'<<ab><cd\\ne>>'"),
        (
            "map_reduce(['a', 'fail'], 'M', 'R')",
            "[map_reduce left out 1 of 2 items, starting with those at [1]. Error: it failed]\n'<R\\n\\n<M\\n\\na>>'",
        ),
        ("map_reduce(['a'], str, 'fail')", "'Error: it failed\\nThe results that were not merged:\\n<a>'"),
        ("majority_vote(['Error: x'] * 3 + ['no', 'Yes.', ' **yes**'])", "'Yes.'"),
        ("majority_vote(['Error: x'])", "'Error: x'"),
    ];
    Session::new("").await.expect(&cases).await;
}

#[tokio::test]
async fn the_code_can_search_and_locate() {
    let cases = [
        ("search('q', k=7)", "[{'start': 1, 'end': 7, 'score': 0.5, 'file': None, 'line': 3, 'text': 'q'}]"),
        ("search('q')[0].text, locate(4).line", "('q', 3)"),
    ];
    let mut session = Session::new("a\nb\nc").await;
    session.expect(&cases).await;
    assert!(session.error("search('q', mode='hybrid')").await.ends_with("no embeddings are configured"));
    assert!(session.error("locate(99)").await.contains("IndexError"));
    assert!(session.error("read_file('nope')").await.contains("no file 'nope'"));
}

#[tokio::test]
async fn a_folder_keeps_its_files_and_lines() {
    let (folder, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("a.txt"), "é\n").unwrap();
    std::fs::write(folder.path().join("b.txt"), "one\ntwo\n").unwrap();
    let contexts = Contexts::new(cache.path().into());
    let context = contexts.open(Source::Path(folder.path().into()), &[], &[], &|_| {}).await.unwrap();
    let cases = [
        ("[file.name for file in list_files()], read_file('b.txt')", "(['a.txt', 'b.txt'], 'one\\ntwo\\n')"),
        ("locate(context.find('two'))", "{'file': 'b.txt', 'line': 2}"),
    ];
    for is_lazy in [false, true] {
        Session::with(context.clone(), PATIENT, is_lazy).await.expect(&cases).await;
    }
}
