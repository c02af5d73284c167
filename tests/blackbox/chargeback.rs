//! The bill: its breakdowns, filters and formats, and the forecast.

use std::{collections::BTreeMap, fs};

use godel_events::{Money, Timestamp};
use serde_json::{Value, json};

use crate::harness::{DOLLAR_A_SECOND, Fields, Godel, ModelServer, Say, assert_mentions};

const FORMULA: &str = "=HYPERLINK(\"x\",\"é\")";
const ASK_THE_MODEL: &str = r#"import os, urllib.request as web
body, headers = b'{"messages": [{"role": "user", "content": "Hi"}]}', {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)).read()"#;
const MANDATORY: &str = "BilledCost BillingAccountId BillingAccountName BillingCurrency BillingPeriodEnd \
    BillingPeriodStart ChargeCategory ChargeDescription ChargePeriodEnd ChargePeriodStart ContractedCost EffectiveCost \
    InvoiceIssuerName ListCost PricingQuantity PricingUnit ProviderName PublisherName ServiceCategory ServiceName";

fn with_charges() -> Godel {
    let godel = Godel::new().configured(DOLLAR_A_SECOND);
    godel.call("team set research").ok();
    let flags = "--team research --user ada@example.com --name first --label size=s --label cut=a;=b --label";
    godel.call(format!("run {flags}")).arg(format!("project={FORMULA}")).sh("true").ok();
    for flags in ["--team research --user bo --label project=atlas", "--user bo", ""] {
        godel.call(format!("run {flags} -- true")).ok();
    }
    godel
}

/// As Python's reader of CSV has it.
fn read_csv(godel: &Godel, text: &str) -> Vec<Value> {
    let script = "import csv, json, sys; print(json.dumps(list(csv.DictReader(sys.stdin, strict=True))))";
    godel.on_host(&format!("/usr/bin/python3 -X utf8 -c '{script}'")).stdin(text).json().items().to_vec()
}

fn sum(rows: &[Value], column: &str) -> Money {
    rows.iter().map(|row| row[column].money()).sum()
}

#[test]
fn every_breakdown_and_format_has_one_total_also_after_a_rebuild() {
    let (godel, model) = (with_charges(), ModelServer::start(|_| Say::code("FINAL('fine')")));
    godel.write("godel.toml", model.config("m", "3,15") + DOLLAR_A_SECOND);
    godel.write("notes.txt", "Nothing.");
    godel.call("rlm run Why? --model m --context notes.txt --team research").ok();
    godel.call("run --model m --name asker --user bo --label project=atlas -- python3 -c").arg(ASK_THE_MODEL).ok();
    assert_mentions(&godel.call("show asker").ok(), &["network", "received ", ", sent "]);
    let history = godel.events("");
    let total =
        history.of("cost.charged").iter().map(|it| it["data"]["amount"].money()).sum::<Money>() + model.bill("3,15");
    let reports = || {
        let breakdowns = "team user agent tree label:project runtime model day month team,user,label:size,day";
        let reports = breakdowns.split(' ').map(|by| {
            let costs = godel.call(format!("costs --format json --by {by}")).json();
            let csv = read_csv(&godel, &godel.call(format!("costs --format csv --by {by}")).ok());
            assert_eq!([costs["total"].money(), sum(costs["rows"].items(), "cost"), sum(&csv, "cost")], [total; 3]);
            (by, costs)
        });
        let bill = godel.call("costs --format focus").ok();
        assert_eq!(sum(&read_csv(&godel, &bill), "BilledCost"), total);
        (BTreeMap::from_iter(reports), bill)
    };
    let before = reports();
    let users: Vec<_> = before.0["user"]["rows"].items().iter().map(|row| &row["user"]).collect();
    assert_eq!(json!(users), json!([null, "ada@example.com", "bo"]));
    let (of_model, tokens) = (godel.call("costs --by model --model m --format csv").ok(), model.billed().total());
    assert_eq!(of_model, format!("model,seconds,cost,tokens\nm,0,{},{tokens}", model.bill("3,15")));
    assert_mentions(&godel.call("costs --by model").ok(), &["TOKENS", &format!(" {tokens} ")]);
    let of_month = |month| godel.call(format!("costs --json --month {month}")).json()["total"].money();
    assert_eq!((of_month("this") + of_month("last"), of_month("2020-02")), (total, Money::ZERO));

    godel.call("node stop").ok();
    fs::remove_dir_all(godel.path("data/cache")).unwrap();
    assert_eq!(reports(), before);
}

#[test]
fn filters_combine_and_a_teams_key_sees_its_own_bill() {
    let godel = with_charges();
    let server = {
        godel.call("node stop").ok();
        godel.serve("")
    };
    let agents = |call: crate::harness::Call| call.json()["rows"].items().len();
    for (flags, expected) in [
        ("--user bo", 2),
        ("--user bo --team research", 1),
        ("--label project", 2),
        ("--label project --label size=s", 1),
        ("--agent first --runtime worktree --item sandbox", 1),
        ("--model none", 0),
    ] {
        assert_eq!(agents(godel.call(format!("costs --json --by agent {flags}"))), expected, "{flags}");
    }
    assert_eq!(agents(godel.call("costs --json --by agent --label").arg(format!("project={FORMULA}"))), 1);

    let api = server.api(&godel.key("--team research"));
    let bill = read_csv(&godel, &api.get("costs?format=focus").text());
    assert_eq!(sum(&bill, "BilledCost"), godel.events("--team research").charged());
    let csv = read_csv(&godel, &api.get("costs?format=csv&by=label:project&user=ada@example.com").text());
    assert_eq!(csv[0]["label:project"], format!("'{FORMULA}"));
    let csv = read_csv(&godel, &api.get("costs?format=csv&by=label:cut&user=ada@example.com").text());
    assert_eq!(csv[0]["label:cut"], "a;'=b");
    api.get("costs?month=2026-13").refuses(400, "invalid_command", &["month", "2026-11"]);
    api.get("costs?month=this&from=2026-01-01").refuses(400, "invalid_command", &["month", "from"]);
    api.get("costs?format=focus&by=team").refuses(400, "invalid_command", &["by", "FOCUS"]);
    godel.call("costs --month soon").exits(2).says(&["--month", "2026-11"]);
    godel.call("costs --forecast --user bo").exits(2).says(&["--forecast", "--user"]);
}

#[test]
fn a_focus_line_says_who_paid_for_what() {
    let godel = with_charges();
    let bill = read_csv(&godel, &godel.call("costs --format focus").ok());
    for line in &bill {
        MANDATORY.split_whitespace().for_each(|column| assert_ne!(line[column].text(), "", "{column}"));
        let times = ["BillingPeriodStart", "ChargePeriodStart", "ChargePeriodEnd", "BillingPeriodEnd"];
        let times = times.map(|column| line[column].text());
        assert!(times.is_sorted() && times.iter().all(|time| time.len() == 20 && time.ends_with("T00:00:00Z")));
        // An hour costs $3,600.
        let hours: f64 = line["PricingQuantity"].text().parse().unwrap();
        assert!((hours * 3600.0 - line["BilledCost"].text().parse::<f64>().unwrap()).abs() < 1e-5, "{line}");
    }
    let (line, agent) = (bill.iter().find(|line| line["ResourceName"] == "first").unwrap(), godel.agent("first"));
    let columns = ["ResourceId", "SubAccountId", "x_User", "PricingUnit", "ChargeClass"].map(|column| &line[column]);
    assert_eq!(json!(columns), json!([agent["id"], "research", "ada@example.com", "Hours", ""]));
    assert_eq!(serde_json::from_str::<Value>(line["Tags"].text()).unwrap(), agent["labels"]);
}

#[test]
fn the_forecast_says_when_a_running_agent_will_have_used_the_budget() {
    let godel = Godel::new().configured(DOLLAR_A_SECOND);
    godel.call("team set short --budget 1000 --period total").ok();
    godel.call("team set idle --budget 5").ok();
    let agent = godel.agent(&godel.spawn("--team short --timeout 1h"));
    let forecasts = godel.call("costs --forecast --json").json();
    let [idle, short] = forecasts.items() else { panic!("{forecasts}") };
    assert_eq!((&idle["team"], &idle["runs_out_at"]), (&json!("idle"), &Value::Null));

    // At a dollar a second, from some time between its request and its start.
    let time = |value: &Value| value.text().parse::<Timestamp>().unwrap().millis();
    let began = time(&short["runs_out_at"]) - 1_000_000;
    assert!((time(&agent["created_at"])..=time(&agent["started_at"])).contains(&began), "{short} {agent}");
    assert_mentions(&godel.call("costs --forecast").ok(), &["RUNS OUT", "lasts until", "$1000.00"]);
}

#[test]
fn an_organisations_forecast_counts_all_its_teams_and_is_hidden_from_each() {
    let godel = Godel::new().configured(DOLLAR_A_SECOND);
    godel.call("costs --forecast").exits(0).says(&["no budget to forecast"]);
    godel.call("org set acme --budget 4000 --period total").ok();
    let agents = ["a", "b"].map(|team| {
        godel.call(format!("team set {team} --org acme --budget 2000 --period total")).ok();
        godel.agent(&godel.spawn(&format!("--team {team} --timeout 2h")))
    });
    godel.spawn("");
    let forecasts = godel.call("costs --forecast --json").json();
    let [a, b, acme] = forecasts.items() else { panic!("{forecasts}") };
    assert_eq!(json!([acme["org"], acme["team"], acme["limit"]]), json!(["acme", null, "4000.00"]));
    assert_eq!(acme["used"].money(), a["used"].money() + b["used"].money());

    // At two dollars a second, and the agent outside the organisation takes none of it.
    let began = acme["runs_out_at"].time().millis() - 2_000_000;
    assert!((agents[0]["created_at"].time().millis()..=agents[1]["started_at"].time().millis()).contains(&began));
    assert_mentions(&godel.call("costs --forecast").ok(), &["organisation acme", "$4000.00"]);
    let server = godel.serve("");
    let own = server.api(&godel.key("--team a")).get("forecasts").json();
    assert_eq!(Vec::from_iter(own.items().iter().map(|it| &it["team"])), ["a"]);
}
