//! The paging of requests that list things.

use topics_protocol::{ApiError, DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, check_router_name};

use super::{Parameter, Query};

pub(crate) const LISTING: [Parameter; 3] =
    [Parameter::Text("prefix"), Parameter::Number("page_size"), Parameter::Name("cursor")];

/// One page of a list that is sorted by name.
pub(crate) struct Listing<'a> {
    pub prefix: &'a str,
    pub after: Option<&'a str>,
    page_size: usize,
}

impl<'a> Listing<'a> {
    pub fn of(query: &'a Query) -> Result<Self, ApiError> {
        let page_size = query.number("page_size")?.filter(|size| *size > 0);
        let page_size = page_size.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE) as usize;
        let after = query.text("cursor").filter(|cursor| !cursor.is_empty());
        after.map_or(Ok(()), |cursor| check_router_name("cursor", cursor))?;
        Ok(Listing { prefix: query.text("prefix").unwrap_or_default(), after, page_size })
    }

    /// How many to fetch: one more than a page, to see whether more follow.
    pub fn limit(&self) -> usize {
        self.page_size + 1
    }

    /// Cuts what was fetched to a page, and returns the next cursor.
    pub fn cut<T>(&self, items: &mut Vec<T>, name: impl Fn(&T) -> String) -> Option<String> {
        let more_follow = items.len() > self.page_size;
        items.truncate(self.page_size);
        items.last().filter(|_| more_follow).map(name)
    }
}
