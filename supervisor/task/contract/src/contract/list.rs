//! The contract's arrays, and the rules that compare their items.

use std::collections::HashMap;
use std::hash::Hash;

use parlatory_common::excerpt;

use crate::json::Field;

/// The items of an array that could be read, each with the field that it came from.
pub(super) struct List<'a, T> {
    pub items: Vec<(Field<'a>, T)>,
    /// Whether that is all of them. If not, a missing item is not reported.
    pub complete: bool,
}

impl<'a> List<'a, String> {
    /// A non-empty array of distinct texts.
    pub fn texts(array: &Field<'a>) -> Self {
        Self::non_empty(array, Field::text).unique()
    }
}

impl<'a, T: Clone + Eq + Hash> List<'a, T> {
    /// An array of values.
    pub fn of(array: &Field<'a>, mut read: impl FnMut(&Field<'a>) -> Option<T>) -> Self {
        Self::keyed(array, |item| Some((item.clone(), read(item)?)))
    }

    /// An array of at least one value.
    pub fn non_empty(array: &Field<'a>, read: impl FnMut(&Field<'a>) -> Option<T>) -> Self {
        Self::of(array, read).filled(array)
    }

    /// An array of objects, each represented by the member that `read` picks.
    pub fn keyed(
        array: &Field<'a>,
        mut read: impl FnMut(&Field<'a>) -> Option<(Field<'a>, T)>,
    ) -> Self {
        let mut items = Vec::new();
        let count = array.each_item(|item| items.extend(read(&item)));
        let complete = count == Some(items.len());
        Self { items, complete }
    }

    /// Reports `array` if it has no items.
    pub fn filled(mut self, array: &Field) -> Self {
        if self.complete && self.items.is_empty() {
            array.reject("is empty; add at least one item");
            self.complete = false;
        }
        self
    }

    /// Reports every repeat of an item.
    pub fn unique(mut self) -> Self {
        let mut seen: HashMap<T, Field> = HashMap::new();
        for (field, value) in &self.items {
            if let Some(first) = seen.get(value) {
                let (shown, first) = (shown(field), first.place());
                field.reject(format!("repeats {shown} from {first}; remove or change it"));
                // The repeat may be a typo for an item that other rules would miss.
                self.complete = false;
            } else {
                seen.insert(value.clone(), field.clone());
            }
        }
        self
    }

    /// Reports every item that `other` has too.
    pub fn disjoint_from(&self, other: &Self) {
        let others = other.index();
        for (field, value) in &self.items {
            if let Some(duplicate) = others.get(value) {
                let (shown, duplicate) = (shown(field), duplicate.place());
                field.reject(format!("{shown} is also at {duplicate}; keep it in one plane"));
            }
        }
    }

    /// Reports every item that `other` lacks, with `message` after its value.
    /// Returns whether all are known to be there.
    pub fn within(&self, other: &Self, message: &str) -> bool {
        if !other.complete {
            return false;
        }
        let others = other.index();
        let mut all = true;
        for (field, value) in &self.items {
            if !others.contains_key(value) {
                field.reject(format!("{} {message}", shown(field)));
                all = false;
            }
        }
        all
    }

    pub fn values(&self) -> Vec<T> {
        self.items.iter().map(|(_, value)| value.clone()).collect()
    }

    fn index(&self) -> HashMap<&T, &Field<'a>> {
        self.items.iter().map(|(field, value)| (value, field)).collect()
    }
}

fn shown(field: &Field) -> String {
    excerpt(field.json().unwrap_or_default())
}
