//! W3C trace context, and the choice of which traces to export.

use anyhow::{Context, Result, bail};

use super::otlp::variable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traceparent {
    pub trace: u128,
    pub span: u64,
    pub is_sampled: bool,
}

/// A number that is not zero, in exactly this many lower-case hex digits.
pub fn hex_id(text: &str, digits: usize) -> Option<u128> {
    hex(text.as_bytes()).filter(|id| *id != 0 && text.len() == digits)
}

fn hex(digits: &[u8]) -> Option<u128> {
    digits.iter().try_fold(0, |number: u128, digit| match digit {
        b'0'..=b'9' => Some(number << 4 | u128::from(digit - b'0')),
        b'a'..=b'f' => Some(number << 4 | u128::from(digit - b'a' + 10)),
        _ => None,
    })
}

impl Traceparent {
    /// A later version may add fields, and is read as far as this one goes.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim().split('-');
        let (version, trace, span, flags) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
        let byte = |field: &str| hex(field.as_bytes()).filter(|_| field.len() == 2);
        byte(version).filter(|it| *it != 0xff && (*it > 0 || fields.next().is_none()))?;
        Some(Self {
            trace: hex_id(trace, 32)?,
            span: hex_id(span, 16)? as u64,
            is_sampled: byte(flags)? & 1 == 1,
        })
    }

    pub fn text(&self) -> String {
        format!("00-{:032x}-{:016x}-0{}", self.trace, self.span, u8::from(self.is_sampled))
    }
}

#[derive(Clone, Copy)]
pub struct Sampler {
    follows_parent: bool,
    share: f64,
}

impl Sampler {
    pub fn from_variables() -> Result<Self> {
        let name =
            variable("OTEL_TRACES_SAMPLER").unwrap_or("parentbased_always_on".to_owned()).to_lowercase();
        let root = name.strip_prefix("parentbased_");
        let share = match root.unwrap_or(&name) {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => variable("OTEL_TRACES_SAMPLER_ARG")
                .map_or(Some(1.0), |share| share.parse().ok().filter(|share| (0.0..=1.0).contains(share)))
                .context("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1")?,
            _ => bail!(
                "OTEL_TRACES_SAMPLER is {name:?}, and hivemesh knows `always_on`, `always_off` and `traceidratio`, \
                 each also with `parentbased_` before it"
            ),
        };
        Ok(Self { follows_parent: root.is_some(), share })
    }

    /// It goes by the random bits of the id, so every node decides alike.
    pub fn samples(&self, trace: u128, parent: Option<Traceparent>) -> bool {
        const RANGE: u64 = 1 << 56;
        match parent {
            Some(parent) if self.follows_parent => parent.is_sampled,
            _ => trace as u64 % RANGE < (self.share * RANGE as f64) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_context_reads_back_as_it_was_written(trace in 1u128.., span in 1u64.., is_sampled: bool) {
            let context = Traceparent { trace, span, is_sampled };
            prop_assert_eq!(Traceparent::parse(&context.text()), Some(context));
        }
    }

    #[test]
    fn only_a_well_formed_context_is_taken_up() {
        let (trace, span) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
        assert!(Traceparent::parse(&format!("01-{trace}-{span}-01-more")).is_some());
        for text in [
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{:032}-{span}-01", 0),
            format!("00-{trace}0-{span}-01"),
            format!("00-{trace}-+7ad6b7169203331-01"),
            format!("00-{trace}-{span}-é"),
            String::new(),
        ] {
            assert_eq!(Traceparent::parse(&text), None, "{text}");
        }
    }

    #[test]
    fn a_ratio_samples_its_share_and_a_parent_overrules_it() {
        let (sampler, mut random) =
            (Sampler { follows_parent: true, share: 0.25 }, fastrand::Rng::with_seed(1));
        let count = (0..10_000).filter(|_| sampler.samples(random.u128(..), None)).count();
        assert!((2300..2700).contains(&count), "{count}");
        assert!(
            sampler.samples(u128::MAX, Some(Traceparent { trace: u128::MAX, span: 1, is_sampled: true }))
        );
    }
}
