//! Which revisions and checks a run covers.

use wildmatch::WildMatch;

use super::Recorder;
use crate::judge::rules::server::ANSWERS_REQUESTS;
pub use crate::model::Shard;
use crate::model::{CheckResult, Report, Status};
use crate::protocol::Revision;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Empty for the default: the newest revision that the target supports in each era.
    pub revisions: Vec<Revision>,
    /// Selects every revision that the target supports.
    pub all_revisions: bool,
    pub shard: Option<Shard>,
    pub only: Vec<CheckGlob>,
    pub skip: Vec<CheckGlob>,
}

/// A glob for check ids. A group name, such as `tools`, matches every check in the group.
#[derive(Clone, Debug)]
pub struct CheckGlob([WildMatch; 2]);

impl Selection {
    /// Returns the elements of `items` that belong to the selected shard, by their index.
    pub fn filter_shard<I: IntoIterator>(
        &self,
        items: I,
    ) -> impl Iterator<Item = I::Item> + use<I> {
        let shard = self.shard;
        (items.into_iter().enumerate())
            .filter(move |(index, _)| shard.is_none_or(|shard| shard.owns(*index)))
            .map(|(_, item)| item)
    }

    /// Retains the selected results of `report`, and sets its shard and its redacted `notes`.
    pub fn finish_report(&self, report: &mut Report, recorder: &Recorder, notes: &[String]) {
        self.retain_selected(&mut report.results);
        report.notes = notes.iter().map(|note| recorder.redact(note)).collect();
        report.shard = self.shard;
    }

    /// Retains the results of the selected checks. An `error` of `ANSWERS_REQUESTS` affects every
    /// check, so it is retained too, unless a selected check has an `error` of its own.
    pub fn retain_selected(&self, results: &mut Vec<CheckResult>) {
        let is_error = |result: &CheckResult| result.status == Status::Error;
        let has_error = results
            .iter()
            .any(|result| is_error(result) && self.includes(&result.id));
        results.retain(|result| {
            self.includes(&result.id)
                || (!has_error && is_error(result) && result.id == ANSWERS_REQUESTS.id)
        });
    }

    pub fn includes(&self, check_id: &str) -> bool {
        let matches_any = |globs: &[CheckGlob]| globs.iter().any(|glob| glob.matches(check_id));
        (self.only.is_empty() || matches_any(&self.only)) && !matches_any(&self.skip)
    }

    /// Retains only the results of the selected checks and revisions, for runs that evaluate all of
    /// them.
    pub fn filter_report(&self, report: &mut Report) {
        let is_selected =
            |revision| self.revisions.is_empty() || self.revisions.contains(&revision);
        report
            .results
            .retain(|result| self.includes(&result.id) && is_selected(result.revision));
    }

    /// Whether `--only` or `--skip` excludes checks.
    pub fn has_check_filter(&self) -> bool {
        !self.only.is_empty() || !self.skip.is_empty()
    }
}

impl CheckGlob {
    pub fn new(pattern: &str) -> Self {
        let group = format!("{}/*", pattern.trim_end_matches('/'));
        Self([WildMatch::new(pattern), WildMatch::new(&group)])
    }

    pub fn matches(&self, check_id: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(check_id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Era, Transport};

    fn finish_tools_report(results: &[(&str, Status)], notes: &[String]) -> Report {
        let selection = Selection {
            only: vec![CheckGlob::new("tools")],
            shard: Some(Shard { index: 2, count: 3 }),
            ..Selection::default()
        };
        let results = results.iter().map(|&(id, status)| {
            CheckResult::new(id, Era::Handshake.newest(), Transport::Stdio, status, "")
        });
        let mut report = Report::new("target", results.collect());
        let recorder = Recorder::new(["s3cr3t-t0ken-value".to_owned()]);
        selection.finish_report(&mut report, &recorder, notes);
        report
    }

    fn get_result_ids(report: &Report) -> Vec<&str> {
        report
            .results
            .iter()
            .map(|result| result.id.as_str())
            .collect()
    }

    #[test]
    fn filter_shard_partitions_items_round_robin() {
        let filter_items = |shard| {
            let selection = Selection {
                shard,
                ..Selection::default()
            };
            String::from_iter(selection.filter_shard('a'..='g'))
        };
        assert_eq!(filter_items(None), "abcdefg");
        let shards = [1, 2, 3].map(|index| filter_items(Some(Shard { index, count: 3 })));
        assert_eq!(shards, ["adg", "be", "cf"]);
    }

    #[test]
    fn finish_report_filters_results_redacts_notes_and_sets_shard() {
        let report = finish_tools_report(
            &[("tools/list", Status::Pass), ("prompts/list", Status::Fail)],
            &["sent s3cr3t-t0ken-value".to_owned()],
        );
        assert_eq!(get_result_ids(&report), ["tools/list"]);
        assert!(report.notes[0].starts_with("sent ") && !report.notes[0].contains("s3cr3t"));
        assert_eq!(report.shard, Some(Shard { index: 2, count: 3 }));
    }

    #[test]
    fn unselected_request_error_is_retained_unless_a_selected_check_has_an_error() {
        for (status, expected) in [
            (Status::Pass, &["tools/list", ANSWERS_REQUESTS.id][..]),
            (Status::Error, &["tools/list"]),
        ] {
            let results = [("tools/list", status), (ANSWERS_REQUESTS.id, Status::Error)];
            assert_eq!(
                get_result_ids(&finish_tools_report(&results, &[])),
                expected
            );
        }
    }
}
