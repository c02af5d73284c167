//! The process's Prometheus registry.

use std::{sync::OnceLock, time::Duration};

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

const LATENCY_BUCKETS: [f64; 13] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
/// Samples pile up until they are sorted into buckets, whether or not anyone scrapes.
const UPKEEP_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Telemetry(PrometheusHandle);

impl Telemetry {
    pub fn install() -> &'static Self {
        static INSTALLED: OnceLock<Telemetry> = OnceLock::new();
        INSTALLED.get_or_init(|| {
            let builder = godel_projections::HISTOGRAM_BUCKETS
                .iter()
                .fold(PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS), |builder, (name, buckets)| {
                    builder?.set_buckets_for_metric(Matcher::Full((*name).into()), buckets)
                });
            let handle =
                builder.and_then(PrometheusBuilder::install_recorder).expect("the first recorder, with buckets");
            let upkept = handle.clone();
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(UPKEEP_EVERY).await;
                    upkept.run_upkeep();
                }
            });
            Self(handle)
        })
    }

    pub fn render(&self) -> String {
        self.0.render()
    }
}
