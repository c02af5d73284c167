use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
};
use futures_util::FutureExt;
use godel_events::{Api, Model, Tokens};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpListener};

use super::{model, question};
use crate::model::{Attempt, Completion, Models, Prompt, Request};

const KEY: &str = "sk-0123456789";

async fn listen(api: Api) -> (TcpListener, Model) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let model = model(api, &format!("http://{}", listener.local_addr().unwrap()));
    (listener, model)
}

async fn serve(api: Api, answer: impl Fn(HeaderMap, Value) -> (u16, Value) + Clone + Send + Sync + 'static) -> Model {
    let (listener, model) = listen(api).await;
    let router = Router::new().fallback(async move |headers: HeaderMap, Json(body): Json<Value>| {
        let (status, body) = answer(headers, body);
        (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], Json(body))
    });
    tokio::spawn(axum::serve(listener, router).into_future());
    model
}

async fn call(models: &Models, model: &Model, prompt: &Prompt) -> Attempt {
    models.send(models.admit(model).await.unwrap(), &Request::new(model, prompt).unwrap(), Some(KEY)).await
}

async fn answered(api: Api, status: u16, body: Value) -> Attempt {
    call(&Models::new(), &serve(api, move |_, _| (status, body.clone())).await, &question("hi")).await
}

fn text(text: &str, cut_short: bool) -> Completion {
    Completion::Text { text: text.into(), cut_short }
}

fn chat(message: Value, finish_reason: &str, usage: Value) -> Value {
    json!({"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}], "usage": usage})
}

#[tokio::test]
async fn anthropics_usage_is_priced_exactly() {
    let model = serve(Api::Anthropic, |headers, _| {
        assert!(headers["x-api-key"] == KEY && headers["anthropic-version"] == "2023-06-01");
        let content = json!([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "4"}, {"type": "text", "text": "2"}]);
        let usage = json!({
            "input_tokens": 3, "cache_creation_input_tokens": 12_304, "cache_read_input_tokens": 0, "output_tokens": 550,
            "cache_creation": {"ephemeral_5m_input_tokens": 12_304, "ephemeral_1h_input_tokens": 0},
        });
        (200, json!({"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}))
    })
    .await;
    let attempt = call(&Models::new(), &model, &question("hi")).await;
    assert_eq!(attempt.outcome, Ok(text("42", false)));
    assert_eq!(Request::new(&model, &question("hi")).unwrap().cost(attempt.used.unwrap()).to_string(), "0.054399");
}

#[tokio::test]
async fn each_of_openais_tokens_is_counted_once_or_is_unknown() {
    let tokens = |input, cache_read, cache_write, output| Some(Tokens { input, cache_read, cache_write, output });
    let details = json!({"cached_tokens": 60, "cache_write_tokens": 30});
    let reasoning = json!({"reasoning_tokens": 7});
    for (usage, expected) in [
        (
            json!({"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": details}),
            tokens(10, 60, 30, 9),
        ),
        (
            json!({"prompt_tokens": 5, "completion_tokens": 9, "completion_tokens_details": reasoning}),
            tokens(5, 0, 0, 9),
        ),
        (json!({"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 14}), tokens(5, 0, 0, 9)),
        (json!({"prompt_tokens": 0, "completion_tokens": 0}), None),
        (json!({"prompt_tokens": 5}), None),
        (Value::Null, None),
    ] {
        let attempt = answered(Api::OpenAi, 200, chat(json!({"content": "42"}), "stop", usage)).await;
        assert_eq!((attempt.used, attempt.outcome), (expected, Ok(text("42", false))));
    }
}

#[tokio::test]
async fn a_reply_is_paid_for_whatever_it_holds() {
    for (message, reason, expected) in [
        (json!({"content": null}), "length", Some(text("", true))),
        (json!({"content": [{"type": "text", "text": "42"}], "refusal": null}), "stop", Some(text("42", false))),
        (json!({"content": null, "refusal": "No."}), "stop", None),
        (json!({"content": "4"}), "content_filter", None),
    ] {
        let usage = json!({"prompt_tokens": 5, "completion_tokens": 9});
        let attempt = answered(Api::OpenAi, 200, chat(message, reason, usage)).await;
        assert_eq!(attempt.used.unwrap().output, 9);
        assert_eq!(attempt.outcome.map_err(|error| error.retryable), expected.ok_or(false));
    }
}

#[tokio::test]
async fn a_failure_says_whether_it_was_free_and_whether_to_try_again() {
    let error = |code, message: &str| json!({"error": {"type": code, "message": message}});
    for (status, body, is_free, retryable, says) in [
        (429, error("rate_limit_error", "Slow down"), true, true, "429: Slow down"),
        (429, error("insufficient_quota", "Pay up"), true, false, "Pay up"),
        (529, error("overloaded_error", "Overloaded"), true, true, "529: Overloaded"),
        (504, json!(""), false, true, "504: Gateway Timeout"),
        (401, error("auth", &format!("{KEY} {}", "is\nwrong ".repeat(999))), true, false, "check the key in SMALL_KEY"),
        (400, error("exceed_context_size_error", "9000 tokens"), true, false, "send it less at a time"),
        (500, error("server_error", "input (796 tokens) is too large to process"), true, false, "send it less"),
        (404, json!({"detail": "Not Found"}), true, false, "/v1/chat/completions is its address"),
        (307, json!(""), true, false, "redirects are not followed"),
        (200, error("server_error", "Upstream died"), false, true, "Upstream died"),
        (200, json!("x".repeat(17 << 20)), false, false, "longer than 16 MiB"),
    ] {
        let attempt = answered(Api::OpenAi, status, body).await;
        let error = attempt.outcome.unwrap_err();
        assert_eq!((attempt.used, error.retryable), (is_free.then(Tokens::default), retryable), "{error}");
        assert!(error.message.contains(says) && !error.message.contains(KEY) && error.message.len() < 700, "{error}");
    }
}

#[tokio::test]
async fn a_dropped_connection_may_have_cost_money_and_a_refused_one_has_not() {
    let (listener, model) = listen(Api::OpenAi).await;
    tokio::spawn(async move {
        let (mut connection, _) = listener.accept().await.unwrap();
        drop(listener);
        connection.read_u8().await
    });
    for used in [None, Some(Tokens::default())] {
        let attempt = call(&Models::new(), &model, &question("hi")).await;
        assert_eq!((attempt.used, attempt.outcome.unwrap_err().retryable), (used, true));
    }
}

#[tokio::test]
async fn only_a_broken_server_opens_the_breaker() {
    for (status, opens) in [(400, false), (429, false), (503, true)] {
        let (models, model) = (Models::new(), serve(Api::OpenAi, move |_, _| (status, json!({}))).await);
        for _ in 0..5 {
            call(&models, &model, &question("hi")).await;
        }
        assert_eq!(models.admit(&model).now_or_never().is_none_or(|pass| pass.unwrap().is_probe), opens, "{status}");
        assert!(models.admit(&Model { name: "another".into(), ..model }).now_or_never().is_some());
    }
}

#[tokio::test]
async fn a_server_that_wants_the_newer_name_for_the_cap_is_asked_wrongly_once() {
    let caps = Arc::new(Mutex::new(Vec::new()));
    let seen = caps.clone();
    let model = serve(Api::OpenAi, move |_, body| {
        seen.lock().unwrap().push((body["max_tokens"].as_u64(), body["max_completion_tokens"].as_u64()));
        let message = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
        match body.get("max_tokens") {
            Some(_) => (400, json!({"error": {"message": message, "code": "unsupported_parameter"}})),
            None => (200, chat(json!({"content": "42"}), "stop", Value::Null)),
        }
    })
    .await;
    let models = Models::new();
    for _ in 0..2 {
        assert_eq!(call(&models, &model, &question("hi")).await.outcome, Ok(text("42", false)));
    }
    assert_eq!(*caps.lock().unwrap(), [(Some(1000), None), (None, Some(1000)), (None, Some(1000))]);
}

#[tokio::test]
async fn vectors_come_in_the_order_of_their_inputs_or_not_at_all() {
    let data = json!([{"index": 1, "embedding": [0, 1]}, {"index": 0, "embedding": [0.5, 0]}]);
    let model = serve(Api::OpenAi, move |_, _| (200, json!({"data": data, "usage": {"prompt_tokens": 6}}))).await;
    let embed = async |inputs| call(&Models::new(), &model, &Prompt::Embed(vec!["a".into(); inputs])).await;
    let attempt = embed(2).await;
    assert_eq!(attempt.outcome, Ok(Completion::Vectors(vec![vec![0.5, 0.0], vec![0.0, 1.0]])));
    assert_eq!(attempt.used, Some(Tokens { input: 6, ..Tokens::default() }));
    assert_eq!(embed(3).await.outcome.unwrap_err().message, "model small: it gave 2 vectors for 3 inputs");
}
