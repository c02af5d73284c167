use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::*;

/// Each is one dimension.
const TOPICS: [&[&str]; 3] = [&["cat", "kitten"], &["ship", "boat"], &["hay"]];

/// Knows a few synonyms, and answers only so many calls.
struct Model {
    name: &'static str,
    affordable: usize,
    paid: Mutex<Vec<Vec<String>>>,
}

impl Model {
    fn new() -> Self {
        Self { name: "topics", affordable: usize::MAX, paid: Mutex::default() }
    }

    fn calls(&self) -> usize {
        self.paid.lock().unwrap().len()
    }
}

#[async_trait]
impl Embedder for Model {
    fn model(&self) -> &str {
        self.name
    }

    async fn embed(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>, Error> {
        assert!(texts.len() <= 2048 && texts.iter().map(String::len).sum::<usize>() <= 300_000);
        if self.calls() >= self.affordable {
            return Err(Error::new(Code::BudgetExhausted, "no money"));
        }
        self.paid.lock().unwrap().push(texts.clone());
        tokio::task::yield_now().await;
        let vector = |text: &String| TOPICS.map(|words| f32::from(words.iter().any(|word| text.contains(word)))).into();
        Ok(texts.iter().map(vector).collect())
    }
}

/// Three sections.
fn farm() -> Context {
    haystack(12_000, &[(100, "a boat"), (6000, "a ship"), (11_000, "a kitten")])
}

async fn best(node: &Node, context: &Context, query: &str, mode: Mode, model: &Model) -> String {
    node.search(context, query, mode, Some(model)).await.unwrap().remove(0).text
}

#[tokio::test]
async fn meaning_finds_a_synonym_and_hybrid_prefers_the_very_word() {
    let (node, model) = (Node::new(), Model::new());
    assert_eq!(node.keyword(&farm(), "cat").await, []);
    assert!(best(&node, &farm(), "cat", Mode::Semantic, &model).await.contains("a kitten"));
    assert!(best(&node, &farm(), "cat", Mode::Hybrid, &model).await.contains("a kitten"));
    assert!(best(&node, &farm(), "ship", Mode::Semantic, &model).await.contains("a boat"));
    assert!(best(&node, &farm(), "ship", Mode::Hybrid, &model).await.contains("a ship"));
    assert_eq!(model.calls(), 3 + 2);
}

#[tokio::test]
async fn a_team_pays_once_for_each_model_and_content() {
    let (node, mut model, context) = (Node::new(), Model::new(), farm());
    try_join_all((0..8).map(|_| node.search(&context, "cat", Mode::Semantic, Some(&model)))).await.unwrap();
    assert_eq!(model.calls(), 4);
    let mut node = Node::on(node.cache);
    best(&node, &farm(), "cat", Mode::Semantic, &model).await;
    assert_eq!((model.calls(), node.builds()), (4, 0));

    node.team = "other".parse().unwrap();
    best(&node, &farm(), "cat", Mode::Semantic, &model).await;
    assert_eq!(model.calls(), 8);
    assert_eq!(Vec::from_iter(node.reports.lock().unwrap().iter().map(|progress| progress.done)), [0, 1, 2, 3]);
    model.name = "another";
    best(&node, &farm(), "cat", Mode::Semantic, &model).await;
    assert_eq!(model.calls(), 12);
}

#[tokio::test]
async fn a_build_that_runs_out_of_money_keeps_what_it_paid_for() {
    // Wide characters, so that a section takes several calls.
    let context =
        Context::from_text(String::from_iter((0..4000).map(|n| format!("{n} {}\n", "語".repeat(90)))) + "kitten");
    let (node, mut model, unhindered) = (Node::new(), Model::new(), Model::new());
    model.affordable = 3;
    let error = node.search(&context, "cat", Mode::Semantic, Some(&model)).await.unwrap_err();
    assert_eq!((error.code, node.builds()), (Code::BudgetExhausted, 0));
    model.affordable = usize::MAX;
    assert!(best(&node, &context, "cat", Mode::Semantic, &model).await.contains("kitten"));
    best(&Node::new(), &context, "cat", Mode::Semantic, &unhindered).await;
    let [paid, once] = [model, unhindered].map(|model| {
        let mut paid = model.paid.into_inner().unwrap();
        paid.sort();
        paid
    });
    assert!(paid.len() > 4 && paid == once);
}

#[tokio::test]
async fn a_slice_pays_only_for_its_sections_and_its_parent_for_the_rest() {
    let (node, model) = (Node::new(), Model::new());
    let hits = node.search(&farm().slice(300_000..400_000), "boat", Mode::Semantic, Some(&model)).await.unwrap();
    assert!(hits[0].text.contains("a ship") && (5985..=6000).contains(&hits[0].line));
    assert_eq!(model.calls(), 2);
    best(&node, &farm(), "boat", Mode::Semantic, &model).await;
    assert_eq!(model.calls(), 4);
}

#[tokio::test]
async fn a_text_that_is_too_large_is_refused_before_anything_is_paid() {
    let (mut node, model) = (Node::new(), Model::new());
    node.indexes.meanings.most_bytes = 500_000;
    for mode in [Mode::Semantic, Mode::Hybrid] {
        assert_eq!(node.search(&farm(), "cat", mode, Some(&model)).await.unwrap_err().code, Code::TooLarge);
    }
    assert_eq!((model.calls(), node.builds()), (0, 0));
}
