use godel_events::{Api, Model};
use serde_json::{Value, json};

use super::price;
use crate::model::{Catalog, ModelSettings, Variables};

const NODE_URL: &str = "http://127.0.0.1:1/v1";
const CALLER_URL: &str = "http://127.0.0.1:2/v1";

/// Over a node that has an account with OpenAI, by way of a proxy.
fn brought(variables: &[(&str, &str)]) -> Variables {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    Variables::over(variables.collect(), |name| match name {
        "OPENAI_API_KEY" => Some("node-key".into()),
        "OPENAI_BASE_URL" => Some(NODE_URL.into()),
        _ => None,
    })
}

fn catalog(tables: Value) -> Catalog {
    let Value::Object(tables) = tables else { unreachable!() };
    Catalog::new(tables.into_iter().map(|(alias, table)| (alias, serde_json::from_value(table).unwrap())))
}

#[test]
fn a_key_goes_only_to_the_url_that_came_with_it() {
    let resolve = |variables: &Variables| Catalog::default().resolve("model", "openai/gpt-5", variables).unwrap();
    for (variables, url, key) in [
        (brought(&[("OPENAI_API_KEY", "")]), NODE_URL, Some("node-key")),
        (brought(&[("OPENAI_API_KEY", "mine\r\n")]), "https://api.openai.com/v1", Some("mine")),
        (brought(&[("OPENAI_BASE_URL", CALLER_URL)]), CALLER_URL, None),
    ] {
        let model = resolve(&variables);
        assert_eq!((model.url.as_str(), variables.key_of(&model).unwrap().as_deref()), (url, key));
    }

    let started = resolve(&brought(&[("OPENAI_BASE_URL", CALLER_URL), ("OPENAI_API_KEY", "mine")]));
    let refusal = brought(&[]).key_of(&started).unwrap_err().message;
    assert!(refusal.ends_with(&format!("set OPENAI_BASE_URL to {CALLER_URL}")), "{refusal}");
}

#[test]
fn a_name_that_cannot_be_used_says_what_to_do() {
    let catalog = catalog(json!({"local": {"url": NODE_URL, "api_key_env": "LOCAL_KEY"}}));
    for (alias, variables, expected) in [
        ("anthropic/claude-opus-5", &[][..], "ANTHROPIC_API_KEY: it is not set"),
        ("anthropic/a", &[("ANTHROPIC_BASE_URL", "https://api.anthropic.com/")], "ANTHROPIC_API_KEY: it is not set"),
        ("local", &[], "LOCAL_KEY: it is not set"),
        ("local", &[("LOCAL_KEY", "“secret”")], "copy it again"),
        ("openai/a", &[("OPENAI_BASE_URL", "localhost:80")], "OPENAI_BASE_URL: use an address that starts with"),
        ("openai/a", &[("OPENAI_BASE_URL", "http://me:secret@localhost")], "give a key instead"),
        ("gpt-5", &[], "sub_model: there is no model `gpt-5`; use openai/gpt-5"),
        ("openai/", &[], "a configured one: local"),
    ] {
        let message = catalog.resolve("sub_model", alias, &brought(variables)).unwrap_err().message;
        assert!(message.contains(expected) && !message.contains("secret"), "{message}");
    }
    assert!(catalog.variable_names().contains(&"LOCAL_KEY".into()));
}

#[test]
fn a_table_needs_only_what_differs_from_the_usual() {
    let catalog = catalog(json!({"local": {"url": NODE_URL}, "claude-opus-5": {"api": "anthropic"}}));
    let resolve = |alias| catalog.resolve("model", alias, &brought(&[("ANTHROPIC_API_KEY", "mine")])).unwrap();
    let Model { api, name, api_key_env, price, .. } = resolve("local");
    assert_eq!((api, name.as_str(), api_key_env, price), (Api::OpenAi, "local", None, None));
    assert_eq!(resolve("claude-opus-5"), Model { alias: "claude-opus-5".into(), ..resolve("anthropic/claude-opus-5") });

    let pasted = ModelSettings { api_key_env: Some("sk-secret".into()), ..ModelSettings::default() };
    assert!(pasted.check("a").unwrap_err().message.starts_with("models.a.api_key_env: give the name of"));
    assert!(ModelSettings::default().check("openai/a").is_err());
}

#[test]
fn the_cheaper_choice_is_a_configured_chat_model_or_the_vendors_small_one() {
    let table = |input, output| json!({"url": NODE_URL, "price": price(input, output)});
    let configured =
        catalog(json!({"large": table("3", "15"), "small": table("1", "2"), "vectors": table("0.01", "0")}));
    let cheaper = |catalog: &Catalog, alias| {
        catalog.cheaper_than(&catalog.resolve("model", alias, &brought(&[])).unwrap()).map(|(alias, _)| alias)
    };
    assert_eq!(cheaper(&configured, "large").unwrap(), "small");
    assert_eq!(cheaper(&configured, "small"), None);
    assert_eq!(cheaper(&Catalog::default(), "openai/gpt-5.5").unwrap(), "openai/gpt-6-luna");
    assert_eq!(cheaper(&Catalog::default(), "openai/text-embedding-3-large"), None);
}
