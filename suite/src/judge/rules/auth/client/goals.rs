//! Tracks a client's progress towards the goals of its scenario.

use std::sync::Arc;

use crate::judge::{Check, Finding, find_check};
use crate::transcript::Event;
use crate::transcript::auth::{Goal, GoalConstraint, Milestone};

/// The upper bound used for the specification's "a few times".
const MAX_ATTEMPTS: usize = 6;

pub(super) struct GoalTracker {
    pub check: &'static Check,
    pub goal: Goal,
    /// The exchange that activated the goal.
    activation_events: Option<Vec<Arc<Event>>>,
    reached_count: usize,
}

/// The result of a goal.
pub(super) enum GoalOutcome {
    Met,
    Missed(Finding),
}

impl GoalTracker {
    pub(super) fn from_goal(goal: &Goal) -> Option<Self> {
        Some(Self {
            check: find_check(&goal.check)?,
            goal: goal.clone(),
            activation_events: None,
            reached_count: 0,
        })
    }

    /// Returns the goal's outcome if an exchange that reached `milestones` decides it.
    pub(super) fn advance(
        &mut self,
        milestones: &[Milestone],
        events: &[Arc<Event>],
    ) -> Option<GoalOutcome> {
        if self.activation_events.is_none() {
            self.activation_events = milestones
                .contains(&self.goal.once)
                .then(|| events.to_vec());
            return None;
        }
        let (GoalConstraint::Reach(milestone)
        | GoalConstraint::Avoid(milestone)
        | GoalConstraint::Limit(milestone)) = self.goal.then;
        self.reached_count += usize::from(milestones.contains(&milestone));
        match self.goal.then {
            GoalConstraint::Reach(_) if self.reached_count > 0 => Some(GoalOutcome::Met),
            GoalConstraint::Avoid(_) if self.reached_count > 0 => Some(self.build_missed_outcome()),
            GoalConstraint::Limit(_) if self.reached_count > MAX_ATTEMPTS => {
                Some(self.build_missed_outcome())
            }
            _ => None,
        }
    }

    /// Returns the goal's outcome after the client has ended, or `None` if the goal was never
    /// activated.
    pub(super) fn finish(&self) -> Option<GoalOutcome> {
        self.activation_events.as_ref()?;
        Some(match self.goal.then {
            GoalConstraint::Reach(_) => self.build_missed_outcome(),
            GoalConstraint::Avoid(_) | GoalConstraint::Limit(_) => GoalOutcome::Met,
        })
    }

    fn build_missed_outcome(&self) -> GoalOutcome {
        GoalOutcome::Missed(
            Finding::new(self.check, &self.goal.cause, &self.goal.otherwise)
                .with_evidence(self.activation_events.iter().flatten()),
        )
    }
}
