//! The contract's `data` and `metrics`.

use parlatory_record::Plane;

use super::list::List;
use crate::json::Field;

const SEALED_ROLES: [&str; 4] = ["final", "test", "sealed_test", "private_test"];
const SCORE: &str = "combined_score";

/// The metric names of the search plane and of the final plane.
pub(super) fn read(data: &Field, metrics: &Field) -> [Vec<String>; 2] {
    let data = data.object(&["search_roles", "final_roles"]);
    let search_roles = List::non_empty(&data.get("search_roles"), search_role).unique();
    let final_roles = List::non_empty(&data.get("final_roles"), role).unique();
    final_roles.disjoint_from(&search_roles);

    let metrics = metrics.object(&["search", "final"]);
    [
        names(&metrics.get("search"), Plane::Search, &search_roles),
        names(&metrics.get("final"), Plane::Final, &final_roles),
    ]
}

fn role(field: &Field) -> Option<String> {
    let wanted = "lower-case letters, digits and _, starting with a letter";
    field.text_where(wanted, |role| {
        role.starts_with(|c: char| c.is_ascii_lowercase())
            && role.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
    })
}

fn search_role(field: &Field) -> Option<String> {
    let role = role(field)?;
    if SEALED_ROLES.contains(&role.as_str()) {
        field.reject(format!(
            "{role:?} is kept for the final plane; use a role such as \"development\""
        ));
        return None;
    }
    Some(role)
}

fn names<'a>(array: &Field<'a>, plane: Plane, roles: &List<'a, String>) -> Vec<String> {
    let mut used = List { items: Vec::new(), complete: true };
    let names = List::keyed(array, |item| {
        let metric = item.object(&["name", "data_role"]);
        let (name, role) = (metric.get("name"), metric.get("data_role"));
        used.items.extend(role.text().map(|text| (role, text)));
        name.text().map(|text| (name, text))
    });
    let names = names.filled(array).unique();
    let message = format!("is not in $.data.{plane}_roles; use a role from there, or add it");
    used.within(roles, &message);

    let values = names.values();
    if plane == Plane::Search && names.complete && !values.iter().any(|name| name == SCORE) {
        array.reject(format!("has no metric named {SCORE:?}; add one"));
    }
    values
}
