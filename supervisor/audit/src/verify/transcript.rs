//! Applies the protocol's rules to a transcript again, and compares it with its verdict.

use std::collections::{HashMap, HashSet};

use parlatory_broker::{
    Breach, FaultKind, Method, OnFault, RuleState, Rules, Seed, check_references,
};
use parlatory_common::Result;
use parlatory_record::{Blame, Outcome, Record};
use parlatory_store::chain::{CallEntry, Header, Part, Payload, Status};

use crate::read::{Origin, PayloadReader, check_size, pack};

pub struct TranscriptChecker<'a> {
    origin: &'a Origin,
    payloads: PayloadReader<'a>,
    /// The seed in each large payload that has been read. A small pack could otherwise have one
    /// read a million times.
    large: HashMap<(Part, Method, usize, String, u64), Option<Seed>>,
    rule_state: RuleState,
    breach: Option<Breach>,
    /// The faults that ended an episode.
    losses: Vec<(u64, FaultKind)>,
    exceptions: u64,
    dropped_payloads: u64,
}

impl<'a> TranscriptChecker<'a> {
    pub fn new(origin: &'a Origin, header: &Header) -> Self {
        Self {
            origin,
            payloads: PayloadReader::of(origin),
            large: HashMap::new(),
            rule_state: RuleState::new(Rules {
                ceiling: header.limits.max_rpc_calls,
                resets: header.allowed_resets.clone(),
                reset_timeout: None,
                call_timeout: None,
                longest_call: None,
                on_fault: header.limits.on_fault,
            }),
            breach: None,
            losses: Vec::new(),
            exceptions: 0,
            dropped_payloads: 0,
        }
    }

    pub fn call(&mut self, call: &CallEntry) -> Result<()> {
        let (origin, (ticket, ruling)) =
            (self.origin, self.rule_state.admit(call.method, call.reset.as_ref()));
        let broken = |what: &str| Err(origin.damaged(format!("call {} {what}", ticket.index)));
        for attached in [&call.request_attachments, &call.reply_attachments] {
            check_size(origin, ticket.index, attached)?;
        }
        if !call.method.is_handle() && call.reset.is_some()
            || call.status != Status::Answered && !call.reply_attachments.is_empty()
        {
            return broken("has a seed or attachments that its method or its status contradicts");
        }
        if self.breach.is_some() {
            return broken("follows a breach, which ends a run");
        }
        match (ruling, call.status == Status::Refused) {
            (Ok(()), false) => {}
            (Err(breach), true) => self.breach = Some(breach),
            (Ok(()), true) => return broken("was refused, though it kept to the rules"),
            (Err(breach), false) => return broken(&format!("was not refused, though {breach}")),
        }
        if (call.index, call.episode) != (ticket.index, ticket.episode) {
            return broken("has the wrong index or episode");
        }
        if call.fault.is_some() != (call.status == Status::Fault)
            || call.reply.is_none() != (call.status == Status::Unanswered)
        {
            return broken("has a status that its reply or its fault contradicts");
        }
        let lost = self.losses.last().filter(|loss| loss.0 == call.episode);
        match (lost, call.status, call.fault) {
            // A process is apart from the episodes.
            _ if !call.method.is_handle() => {}
            (Some(&(_, kind)), Status::Answered | Status::Fault, fault) if fault != Some(kind) => {
                return broken("reached a candidate that had lost the episode");
            }
            (None, _, Some(FaultKind::Exception)) => self.exceptions += 1,
            (None, _, Some(kind)) => self.losses.push((call.episode, kind)),
            _ => {}
        }
        for (part, payload) in call.payloads() {
            self.dropped_payloads += u64::from(!payload.kept);
            let seed = self.read(call, part, payload)?;
            if part == Part::Request && seed.is_some_and(|seed| seed != call.reset) {
                return broken("has another seed than its request");
            }
        }
        Ok(())
    }

    /// Checks a payload if it is there, and gives its seed if it is a reset.
    fn read(
        &mut self,
        call: &CallEntry,
        part: Part,
        payload: &Payload,
    ) -> Result<Option<Option<Seed>>> {
        let (index, method) = (call.index, call.method);
        let attached = match part {
            Part::Request => call.request_attachments.len(),
            Part::Reply => call.reply_attachments.len(),
            Part::Attachment => 0,
        };
        let key = (payload.kept && pack::has_own_file(part, payload))
            .then(|| (part, method, attached, payload.digest.clone(), payload.bytes));
        if let Some(seed) = key.as_ref().and_then(|key| self.large.get(key)) {
            return Ok(Some(seed.clone()));
        }
        let Some(bytes) = self.payloads.next(index, part, payload)? else {
            return Ok(None);
        };
        let seed = match (part, method) {
            (Part::Request, Method::Handle) => parlatory_broker::reset_in(&bytes),
            (Part::Attachment, _) => Ok(None),
            _ => parlatory_broker::validate(&bytes).map(|()| None).map_err(Into::into),
        };
        let seed = seed.and_then(|seed| Ok(check_references(&bytes, attached).map(|()| seed)?));
        let seed = seed.map_err(|error| {
            self.origin.damaged(format!("the {part} of call {index} is not valid: {error}"))
        })?;
        self.large.extend(key.map(|key| (key, seed.clone())));
        Ok(Some(seed))
    }

    /// Fails unless `record` is what these calls lead to.
    pub fn agrees_with(self, record: &Record) -> Result<()> {
        self.payloads.finish()?;
        let unmet = self.rule_state.unmet();
        let (calls, resets) = self.rule_state.calls_and_resets();
        let listed = record.faults.iter().map(|it| (it.episode, it.kind));
        let (exceptions, mut losses): (Vec<_>, Vec<_>) =
            listed.partition(|(_, kind)| *kind == FaultKind::Exception);
        let void = record.limits.on_fault == OnFault::Void && !losses.is_empty();
        // An episode can run out of memory after its last call.
        let lost: HashSet<u64> = self.losses.iter().map(|(episode, _)| *episode).collect();
        losses.retain(|(episode, kind)| {
            *kind != FaultKind::OutOfMemory
                || lost.contains(episode)
                || *episode >= resets.len() as u64
        });
        let exceptions = record.unlisted_exceptions.saturating_add(exceptions.len() as u64);
        let allowed = match record.outcome {
            Outcome::Completed => self.breach.is_none() && unmet.is_none() && !void,
            Outcome::RpcLimit => matches!(self.breach, Some(Breach::Ceiling { .. })),
            _ => true,
        };
        let key = if record.is_withheld() {
            (calls > 0).then_some("rpc_calls")
        } else if record.rolled_back && calls > 0 {
            Some("rolled_back")
        } else if record.blame == Some(Blame::Host) {
            // The host may have failed to write the last calls. Such a run has no result.
            (record.metrics.is_some() || record.outcome == Outcome::Completed).then_some("blame")
        } else {
            let agreed = [
                ("rpc_calls", record.rpc_calls == calls),
                ("resets", record.resets == resets),
                ("faults", (losses, exceptions) == (self.losses, self.exceptions)),
                ("dropped_payloads", record.dropped_payloads == self.dropped_payloads),
                ("outcome", allowed),
            ];
            agreed.into_iter().find_map(|(key, agreed)| (!agreed).then_some(key))
        };
        key.map_or(Ok(()), |key| {
            Err(self.origin.damaged(format!("the verdict's `{key}` contradicts the calls")))
        })
    }
}
