//! The contract's `protocol`: seeds and reset sequences.

use parlatory_broker::Seed;
use parlatory_record::Plane;

use super::list::List;
use crate::json::{Field, Object};

/// One plane's declared reset sequences.
#[derive(Clone, Debug)]
pub(super) struct Resets {
    pub production: Vec<Seed>,
    pub smoke: Vec<Seed>,
}

/// What a contract says of choosing a program.
#[derive(Clone, Debug)]
pub struct Promotion {
    /// Free text.
    pub rule: String,
    /// The name of each stand-in that search uses, and what it omits.
    pub proxies: Vec<(String, String)>,
}

/// Takes the call ceilings, and returns the sequences, of the search and the final plane.
pub(super) fn read(
    field: &Field,
    [search_ceiling, final_ceiling]: [u64; 2],
) -> ([Resets; 2], Promotion) {
    let protocol = field.object_with(
        &[
            "search_seeds",
            "final_seeds",
            "final_reset_sequence",
            "baselines",
            "promotion_rule",
            "search_proxies",
        ],
        &["search_reset_sequence", "search_smoke_reset_sequence", "final_smoke_reset_sequence"],
    );
    let search_seeds = List::non_empty(&protocol.get("search_seeds"), seed).unique();
    let final_seeds = List::non_empty(&protocol.get("final_seeds"), seed).unique();
    final_seeds.disjoint_from(&search_seeds);
    let resets = [
        resets(&protocol, Plane::Search, &search_seeds, search_ceiling),
        resets(&protocol, Plane::Final, &final_seeds, final_ceiling),
    ];

    List::texts(&protocol.get("baselines"));
    let rule = protocol.get("promotion_rule").text().unwrap_or_default();
    let mut proxies = Vec::new();
    let names = List::keyed(&protocol.get("search_proxies"), |item| {
        let proxy = item.object(&["name", "preserves", "omits"]);
        proxy.get("preserves").text();
        let omits = proxy.get("omits").text();
        let name = proxy.get("name");
        let text = name.text()?;
        proxies.push((text.clone(), omits.unwrap_or_default()));
        Some((name, text))
    });
    names.unique();
    (resets, Promotion { rule, proxies })
}

fn seed(field: &Field) -> Option<Seed> {
    field.require(Seed::from_json(field.json()?), "an integer of at least 0")
}

fn resets<'a>(protocol: &Object<'a>, plane: Plane, seeds: &List<'a, Seed>, ceiling: u64) -> Resets {
    let check_length = |array: &Field, sequence: &List<Seed>| {
        let length = sequence.items.len();
        if length as u64 > ceiling {
            array.reject(format!(
                "has {length} resets, but a run may make only {ceiling} calls; shorten it, or \
                 raise $.compute.{plane}.max_candidate_rpc_calls"
            ));
        }
    };

    let array = protocol.get(&format!("{plane}_reset_sequence"));
    let declared = List::non_empty(&array, seed);
    let (production, consistent) = if plane == Plane::Search && array.json().is_none() {
        check_length(&protocol.get("search_seeds"), seeds);
        (seeds, seeds.complete)
    } else {
        check_length(&array, &declared);
        let stray = format!("is not in $.protocol.{plane}_seeds; add it there, or remove it");
        let unused = format!("is never reset; add it to {}, or remove it", array.place());
        let consistent = declared.within(seeds, &stray) && seeds.within(&declared, &unused);
        (&declared, consistent)
    };
    let production = production.values();
    let first = production.first().filter(|_| consistent);

    let array = protocol.get(&format!("{plane}_smoke_reset_sequence"));
    let smoke = List::non_empty(&array, |item| {
        let seed = seed(item)?;
        let Some(first) = first else {
            return Some(seed);
        };
        let wanted = format_args!("{first}, the first seed of the production sequence");
        item.require((seed == *first).then_some(seed), wanted)
    });
    check_length(&array, &smoke);
    let smoke =
        if array.json().is_some() { smoke.values() } else { first.cloned().into_iter().collect() };
    Resets { production, smoke }
}
