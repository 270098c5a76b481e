//! The host's end of one supervisor: it turns grants into orders, and reports into what the registry is told.

use std::num::NonZeroU32;
use std::sync::Arc;

use futures_util::Stream;
use hivemesh_registry::{InstanceState, NodeName, Offer, Published, Snapshot, Stamp};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use super::supervisor::{Orders, Permit, Report, Supervisor};
use super::{Instance, Settings};
use crate::discovery::Offering;

pub struct Slot {
    pub instance: Arc<Instance>,
    offering: Offering,
    generation: Stamp,
    /// Of the last valid manifest, so that a broken edit does not start every standby.
    cap: Option<NonZeroU32>,
    /// `None` once the instance has been told to stop.
    orders: Option<watch::Sender<Orders>>,
    report: Report,
    published: Option<Published>,
}

impl Slot {
    /// Starts a supervisor. Its reports end when it has stopped.
    pub fn open(offering: Offering, settings: Settings) -> (Self, impl Stream<Item = Report> + use<>) {
        let (instance, generation) = (Arc::new(Instance::new(offering.identity.id.clone())), Stamp::now());
        let (orders, told) = watch::channel(Orders {
            offering: offering.clone(),
            generation,
            permit: Permit::Hold,
            may_overlap: true,
        });
        let report = Report { state: InstanceState::Waiting, definitions: None, manifest: None };
        let (reporter, reports) = watch::channel(report.clone());
        tokio::spawn(Supervisor::new(instance.clone(), settings, told, reporter).run());
        let cap = offering.manifest.as_ref().ok().and_then(|manifest| manifest.instances);
        let slot =
            Self { instance, offering, generation, cap, orders: Some(orders), report, published: None };
        (slot, WatchStream::from_changes(reports))
    }

    pub fn update(&mut self, offering: &Offering) {
        if (&self.offering.identity, &self.offering.manifest) != (&offering.identity, &offering.manifest) {
            self.generation = Stamp::now();
        }
        self.cap = offering.manifest.as_ref().map_or(self.cap, |manifest| manifest.instances);
        self.offering.clone_from(offering);
    }

    pub fn stop(&mut self) {
        self.orders = None;
    }

    pub fn direct(&self, node: &NodeName, snapshot: &Snapshot) {
        let (id, own) = (&self.offering.identity.id, (node.clone(), self.generation));
        let permit = match snapshot.grants.get(id) {
            Some(grant) if grant.start.contains(&own) => Permit::Start,
            Some(grant) if grant.standby.contains(&own) => Permit::Standby,
            _ => Permit::Hold,
        };
        let placed = || snapshot.instances_of(id).filter(|(_, instance)| instance.state.is_placed()).count();
        let may_overlap = self.cap.is_none_or(|cap| placed() < cap.get() as usize);
        self.orders.iter().for_each(|orders| {
            orders.send_if_modified(|orders| {
                let is_news = (orders.generation, orders.permit, orders.may_overlap)
                    != (self.generation, permit, may_overlap);
                is_news
                    .then(|| {
                        *orders = Orders {
                            offering: self.offering.clone(),
                            generation: self.generation,
                            permit,
                            may_overlap,
                        }
                    })
                    .is_some()
            });
        });
    }

    pub fn hear(&mut self, report: Report, snapshot: &Snapshot) {
        let id = &self.offering.identity.id;
        match &report.state {
            state if *state == self.report.state => {}
            InstanceState::Ready => tracing::info!("{id} is ready"),
            InstanceState::Degraded(why) => tracing::warn!("{id} is degraded: {why}"),
            InstanceState::Down(why) => tracing::error!("{id} is down: {why}"),
            state => tracing::debug!("{id}: {state:?}"),
        }
        if let Some(blob) = &report.definitions
            && self.published.as_ref().is_none_or(|published| published.digest != blob.digest)
        {
            self.published = Some(snapshot.date(id, &blob.digest));
        }
        self.report = report;
    }

    pub fn offer(&self, boot: Stamp) -> Offer {
        let identity = &self.offering.identity;
        let manifest = self.report.manifest.as_ref().or(self.offering.manifest.as_ref().ok());
        let timeout = manifest.map(|manifest| manifest.limits.timeout);
        let instance = hivemesh_registry::Instance {
            boot,
            generation: self.generation,
            version: manifest.map_or(&identity.version, |it| &it.identity.version).clone(),
            dependencies: identity.dependencies.clone(),
            cap: self.cap,
            timeout_ms: timeout.unwrap_or_default().as_millis() as u64,
            state: self.report.state.clone(),
            published: self.published.clone(),
        };
        Offer {
            // An edit takes no names and changes no order before it runs.
            identity: manifest
                .filter(|it| it.identity != **identity)
                .map_or_else(|| identity.clone(), |it| Arc::new(it.identity.clone())),
            file: self.offering.file.clone(),
            instance,
            definitions: self.report.definitions.clone(),
        }
    }
}
