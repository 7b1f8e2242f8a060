//! Amounts of CPU and memory. All are counted in thousandths, of a core or of a byte.

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use std::collections::BTreeMap;

use topics_crds::Size;

pub const CORE: u64 = 1000;
pub const BYTE: u64 = 1000;
pub const MIB: u64 = BYTE << 20;

/// The two resources that decide a pod's class, and that a quota wants on every container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Cpu,
    Memory,
}

pub const KINDS: [Kind; 2] = [Kind::Cpu, Kind::Memory];

pub type Quantities = Option<BTreeMap<String, Quantity>>;

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Cpu => "cpu",
            Kind::Memory => "memory",
        }
    }

    pub fn among(self, quantities: &Quantities) -> Option<u64> {
        amount_named(quantities, self.name())
    }

    fn quantity(self, amount: u64) -> Quantity {
        Quantity(match self {
            Kind::Cpu => format!("{amount}m"),
            Kind::Memory => Size::of_bytes(amount.div_ceil(BYTE)).0,
        })
    }
}

pub fn amount_named(quantities: &Quantities, name: &str) -> Option<u64> {
    parse(&quantities.as_ref()?.get(name)?.0)
}

/// Reads a Kubernetes quantity, such as `250m`, `0.5` or `1.5Gi`.
pub fn parse(text: &str) -> Option<u64> {
    let number = match text.strip_suffix('m') {
        Some(thousandths) => thousandths.parse::<f64>().ok()?,
        None => match text.parse::<f64>() {
            Ok(whole) => whole * 1000.0,
            Err(_) => Size(text.into()).to_bytes().ok()? as f64 * 1000.0,
        },
    };
    (number.is_finite() && number >= 0.0).then_some(number.round() as u64)
}

/// A container's request and limit of one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub request: Option<u64>,
    pub limit: Option<u64>,
}

impl Amounts {
    /// As in Kubernetes, a request that is left out is the limit.
    pub fn of(resources: Option<&ResourceRequirements>, kind: Kind) -> Amounts {
        let limit = resources.and_then(|it| kind.among(&it.limits));
        Amounts { request: resources.and_then(|it| kind.among(&it.requests)).or(limit), limit }
    }

    /// What does not change keeps its spelling.
    pub fn write(self, resources: &mut ResourceRequirements, kind: Kind) {
        for (quantities, amount) in
            [(&mut resources.requests, self.request), (&mut resources.limits, self.limit)]
        {
            match amount {
                _ if kind.among(quantities) == amount => {}
                Some(amount) => {
                    _ = quantities
                        .get_or_insert_default()
                        .insert(kind.name().into(), kind.quantity(amount))
                }
                None => _ = quantities.get_or_insert_default().remove(kind.name()),
            }
            quantities.take_if(|all| all.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        let read = ["250m", "0.5", "2", "1e3", "1.5Gi", "1M", "-1", "NaN", "1 GB", ""].map(parse);
        let valid = [250, 500, 2 * CORE, 1_000_000, 1536 * MIB, 1_000_000 * BYTE].map(Some);
        assert_eq!((&read[..6], &read[6..]), (&valid[..], &[None; 4][..]));
    }
}
