//! W3C trace context and sampling, by the OpenTelemetry SDK's propagator and samplers.
//!
//! Only `traceparent` goes through the propagator. `tracestate` is passed on as text, and parsed on export.

use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{SpanContext, SpanKind, TraceContextExt, TraceFlags, TraceState};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SamplingDecision, ShouldSample};

use super::variables;

const TRACEPARENT: &str = "traceparent";

/// The span that a `traceparent` names.
pub struct Parent {
    context: Context,
}

impl Parent {
    pub fn extract(traceparent: &str) -> Option<Self> {
        if !has_w3c_layout(traceparent.trim()) {
            return None;
        }
        let context =
            TraceContextPropagator::new().extract_with_context(&Context::new(), &Incoming(traceparent));
        if context.has_active_span() { Some(Self { context }) } else { None }
    }

    pub fn trace_id(&self) -> u128 {
        u128::from_be_bytes(self.context.span().span_context().trace_id().to_bytes())
    }

    pub fn span_id(&self) -> u64 {
        u64::from_be_bytes(self.context.span().span_context().span_id().to_bytes())
    }
}

/// Whether the text starts with four fields of the lengths that W3C requires. The propagator checks the rest, but
/// it would accept a field of any length, or with a sign.
fn has_w3c_layout(traceparent: &str) -> bool {
    let mut fields = traceparent.as_bytes().split(|byte| *byte == b'-');
    [2, 32, 16, 2].into_iter().all(|length| match fields.next() {
        Some(field) => field.len() == length && field[0] != b'+',
        None => false,
    })
}

/// The `traceparent` that makes this span the parent of others.
pub fn traceparent(trace_id: u128, span_id: u64, is_sampled: bool) -> String {
    let flags = TraceFlags::default().with_sampled(is_sampled);
    let span = SpanContext::new(trace_id.into(), span_id.into(), flags, false, TraceState::NONE);
    let mut outgoing = Outgoing(String::new());
    TraceContextPropagator::new()
        .inject_context(&Context::new().with_remote_span_context(span), &mut outgoing);
    outgoing.0
}

struct Incoming<'a>(&'a str);

impl Extractor for Incoming<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        if key == TRACEPARENT { Some(self.0) } else { None }
    }

    fn keys(&self) -> Vec<&str> {
        vec![TRACEPARENT]
    }
}

struct Outgoing(String);

impl Injector for Outgoing {
    fn set(&mut self, key: &str, value: String) {
        if key == TRACEPARENT {
            self.0 = value;
        }
    }
}

/// Warns about any propagator in `OTEL_PROPAGATORS` other than the one that is always used.
pub fn check_propagators() {
    variables::choices("OTEL_PROPAGATORS", &["tracecontext"]);
}

/// The SDK can read these variables too, but it accepts only lower case, and a ratio of any size.
pub fn sampler_from_variables() -> Sampler {
    let supported = [
        "always_on",
        "always_off",
        "traceidratio",
        "parentbased_always_on",
        "parentbased_always_off",
        "parentbased_traceidratio",
    ];
    let name = variables::choice("OTEL_TRACES_SAMPLER", &supported).unwrap_or("parentbased_always_on");
    let root = match name.trim_start_matches("parentbased_") {
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => {
            let ratio = variables::parsed("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", |text| {
                text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio))
            });
            Sampler::TraceIdRatioBased(ratio.unwrap_or(1.0))
        }
        _ => Sampler::AlwaysOn,
    };
    if name.starts_with("parentbased_") { Sampler::ParentBased(Box::new(root)) } else { root }
}

/// The supported samplers use only the parent and the trace id, so no span name is built for them.
pub fn is_sampled(sampler: &Sampler, trace_id: u128, parent: Option<&Parent>) -> bool {
    let parent = parent.map(|parent| &parent.context);
    let result = sampler.should_sample(parent, trace_id.into(), "", &SpanKind::Internal, &[], &[]);
    result.decision == SamplingDecision::RecordAndSample
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parent_based(root: Sampler) -> Sampler {
        Sampler::ParentBased(Box::new(root))
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_context_reads_back_as_it_was_written(trace in 1u128.., span in 1u64.., sampled: bool) {
            let parent = Parent::extract(&traceparent(trace, span, sampled)).expect("it is well formed");
            prop_assert_eq!((parent.trace_id(), parent.span_id()), (trace, span));
            prop_assert_eq!(is_sampled(&parent_based(Sampler::AlwaysOn), trace, Some(&parent)), sampled);
        }
    }

    #[test]
    fn only_a_well_formed_context_is_accepted() {
        let (trace, span) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
        assert!(Parent::extract(&format!("01-{trace}-{span}-01-more")).is_some());
        for text in [
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{:032}-{span}-01", 0),
            format!("00-{trace}0-{span}-01"),
            format!("00-{}-{span}-01", &trace[1..]),
            format!("00-{}-{span}-01", trace.to_uppercase()),
            format!("00-{trace}-+7ad6b7169203331-01"),
            format!("00-{trace}-{span}-é"),
            String::new(),
        ] {
            assert!(Parent::extract(&text).is_none(), "{text}");
        }
    }

    #[test]
    fn a_ratio_samples_its_share_and_a_parent_overrules_it() {
        let sampler = parent_based(Sampler::TraceIdRatioBased(0.25));
        let mut random = fastrand::Rng::with_seed(1);
        let count = (0..10_000).filter(|_| is_sampled(&sampler, random.u128(..), None)).count();
        assert!((2300..2700).contains(&count), "{count}");
        assert!(!is_sampled(&sampler, u128::MAX, None));
        assert!(is_sampled(&sampler, u128::MAX, Parent::extract(&traceparent(u128::MAX, 1, true)).as_ref()));
    }
}
