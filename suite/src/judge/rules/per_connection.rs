//! Runs one instance of a rule for each connection.

use foldhash::HashMap;

use crate::judge::{Context, Rule};
use crate::transcript::{ConnectionId, EventKind};

/// Creates an `R` at the first event of each connection, and drops it once it has handled
/// `EventKind::Close`. For rules whose state never spans connections.
#[derive(Default)]
pub(super) struct PerConnection<R> {
    /// The instance of the latest event's connection, which needs no hash lookup.
    current: Option<(ConnectionId, Box<R>)>,
    others: HashMap<ConnectionId, Box<R>>,
}

impl<R: Default> PerConnection<R> {
    #[inline]
    fn select_instance(&mut self, connection: ConnectionId) -> &mut R {
        if let Some((id, rule)) = self.current.take_if(|(id, _)| *id != connection) {
            self.others.insert(id, rule);
        }
        let load = || {
            (
                connection,
                self.others.remove(&connection).unwrap_or_default(),
            )
        };
        &mut self.current.get_or_insert_with(load).1
    }
}

impl<R: Rule + Default> Rule for PerConnection<R> {
    #[inline]
    fn apply(&mut self, context: &mut Context<'_>) {
        self.select_instance(context.connection.id).apply(context);
        if context.protocol_event.is_none() && matches!(context.event.kind, EventKind::Close) {
            self.current = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_connections_keep_separate_state() {
        let mut counters = PerConnection::<u32>::default();
        let counts = [1, 1, 2, 1, 3, 2].map(|id| {
            let count = counters.select_instance(ConnectionId(id));
            *count += 1;
            *count
        });
        assert_eq!(counts, [1, 2, 1, 3, 1, 2]);
    }
}
