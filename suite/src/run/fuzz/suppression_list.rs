//! The inputs that crash the server or get no response, and are not sent again.

use std::cell::RefCell;

use crate::generate::cases::CrashSignature;
use crate::vector::Step;

#[derive(Default)]
pub(super) struct SuppressionList {
    signatures: RefCell<Vec<CrashSignature>>,
}

impl SuppressionList {
    pub(super) fn insert(&self, signature: CrashSignature) {
        self.signatures.borrow_mut().push(signature);
    }

    /// Whether any of `steps` matches a suppressed signature.
    pub(super) fn matches(&self, steps: &[Step]) -> bool {
        self.signatures
            .borrow()
            .iter()
            .any(|signature| signature.matches(steps))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::generate::cases::CaseGenerator;
    use crate::protocol::{Era, Transport};
    use crate::tracking::Catalog;
    use crate::vector::Vector;

    #[test]
    fn matches_only_steps_with_an_inserted_signature() {
        let revision = Era::Handshake.newest();
        let cases = CaseGenerator::new(&Catalog::default(), revision, Transport::Stdio, &|_| true);
        let build_step = |method: &str| Step {
            request: Some(json!({"method": method})),
            ..Step::default()
        };
        let (failing, other) = (build_step("tools/list"), build_step("prompts/list"));
        let vector = Vector {
            steps: vec![failing.clone()],
            ..Vector::default()
        };
        let suppressions = SuppressionList::default();
        assert!(!suppressions.matches(&vector.steps));
        suppressions.insert(cases.derive_signature(&vector, false).unwrap());
        assert!(suppressions.matches(&[other.clone(), failing]));
        assert!(!suppressions.matches(&[other]));
    }
}
