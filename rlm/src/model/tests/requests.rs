use godel_events::{Api, Model, Tokens};
use serde_json::{Value, json};

use super::{model, price, question};
use crate::model::{Message, Prompt, Request, Role, prices::Tariff};

const URL: &str = "http://127.0.0.1:1";

#[test]
fn a_digest_follows_the_prompt_and_the_model_but_not_its_address_or_price() {
    let usual = model(Api::OpenAi, URL);
    let digest = |model: &Model, prompt| Request::new(model, &prompt).unwrap().digest().to_string();
    let recorded = "faf9c2df31c7f7966dee1a94e0d52700";
    assert_eq!(digest(&usual, question("ab")), recorded);
    let moved = Model { alias: "other".into(), price: None, ..model(Api::OpenAi, "http://localhost:2/v1") };
    assert_eq!(digest(&moved, question("ab")), recorded);

    for other in [
        digest(&model(Api::Anthropic, URL), question("ab")),
        digest(&Model { name: "large".into(), ..moved }, question("ab")),
        digest(&usual, Prompt::Embed(vec!["ab".into()])),
        digest(&usual, Prompt::Chat(["a", "b"].map(|text| Message::new(Role::User, text)).into())),
    ] {
        assert_ne!(other, recorded);
    }
}

#[test]
fn a_hold_covers_a_token_for_each_byte_in_the_dearest_class_and_the_longest_reply() {
    let usual = model(Api::OpenAi, URL);
    let hold = |model, prompt| Request::new(model, &prompt).unwrap().hold().map(|hold| hold.to_string());
    assert_eq!(hold(&usual, question(&"é".repeat(368))).unwrap(), "0.01875");
    assert_eq!(hold(&usual, Prompt::Embed(vec!["e".repeat(992)])).unwrap(), "0.00375");
    assert_eq!(hold(&Model { price: None, ..usual.clone() }, question("")), None);
}

#[test]
fn a_long_prompt_is_held_and_charged_at_its_vendors_higher_price() {
    let name = "gpt-5.4";
    let listed = Tariff::listed(Api::OpenAi, name).map(|tariff| tariff.usual);
    let long = |price| {
        Request::new(&Model { name: name.into(), price, ..model(Api::OpenAi, URL) }, &question(&"1".repeat(300_000)))
    };
    let used = |input| Tokens { input, output: 1000, ..Tokens::default() };

    let request = long(listed).unwrap();
    assert_eq!(request.cost(used(272_000)).to_string(), "0.695");
    assert_eq!(request.cost(used(300_000)).to_string(), "1.5225");
    assert!(request.hold().unwrap() >= request.cost(used(300_000)));
    assert_eq!(long(Some(price("1", "1"))).unwrap().cost(used(300_000)).to_string(), "0.301");
}

#[test]
fn anthropic_caches_a_transcript_if_its_price_covers_that() {
    let body = |model, prompt| serde_json::from_slice::<Value>(&Request::new(model, prompt).unwrap().body).unwrap();
    let turns = [(Role::System, "rules"), (Role::User, "go"), (Role::Assistant, "\n"), (Role::User, "on")];
    let transcript = Prompt::Chat(turns.map(|(role, text)| Message::new(role, text)).into());
    let (usual, cached) = (model(Api::Anthropic, URL), json!({"type": "ephemeral"}));
    let expected = json!({
        "model": "upstream",
        "max_tokens": 1000,
        "system": [{"type": "text", "text": "rules", "cache_control": cached}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "go"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "(empty)"}]},
            {"role": "user", "content": [{"type": "text", "text": "on", "cache_control": cached}]},
        ],
    });
    assert_eq!(body(&usual, &transcript), expected);

    let (plain, lone) = (Model { price: Some(price("3", "15")), ..usual.clone() }, question("go"));
    for uncached in [body(&usual, &lone), body(&plain, &transcript)] {
        assert!(!uncached.to_string().contains("cache_control"), "{uncached}");
    }
}
