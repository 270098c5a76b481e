//! The faults. Each row gets a cluster of its own.

mod canary;
mod coordinator;
mod etcd;
mod hosts;
mod quota;
mod random;
mod restore;
mod rolling;
mod rollout;
mod slow_link;

use clap::ValueEnum;

use crate::table::Table;
use crate::{Options, network};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Row {
    Rolling,
    Kill,
    Freeze,
    CutOff,
    Coordinator,
    Etcd,
    Restore,
    Quota,
    SlowLink,
    Canary,
    Rollout,
    Standby,
    Random,
}

impl Row {
    pub fn chosen(options: &Options) -> Vec<Self> {
        if !options.row.is_empty() {
            return options.row.clone();
        }
        let mut rows = Self::value_variants().to_vec();
        if options.short {
            rows.retain(|row| !matches!(row, Self::CutOff | Self::SlowLink | Self::Rollout));
        }
        rows
    }

    pub async fn run(self, options: &Options, table: &mut Table) {
        table.start_fault(format!("{self:?}"));
        match self {
            Self::Rolling => rolling::run(options, table).await,
            Self::Kill => hosts::kill(options, table).await,
            Self::Freeze => hosts::freeze(options, table).await,
            Self::CutOff if options.in_namespace => hosts::cut_off(options, table).await,
            Self::CutOff => network::run_in_namespace(options, table),
            Self::Coordinator => coordinator::run(options, table).await,
            Self::Etcd => etcd::run(options, table).await,
            Self::Restore => restore::run(options, table).await,
            Self::Quota => quota::run(options, table).await,
            Self::SlowLink => slow_link::run(options, table).await,
            Self::Canary => canary::run(options, table).await,
            Self::Rollout => rollout::run(options, table).await,
            Self::Standby => hosts::standby(options, table).await,
            Self::Random => random::run(options, table).await,
        }
    }
}
