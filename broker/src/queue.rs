//! The calls that have been counted and not yet recorded, oldest first.

use std::collections::VecDeque;

use tokio::time::Instant;

use crate::connection::Connection;
use crate::listener::IncomingFrame;
use crate::rules::{CallPosition, RuleState};
use crate::spool::SpooledBytes;
use crate::wire::{self, Id, Request};
use crate::{BadFrame, Breach, Cost, End, Reply};

#[derive(Debug)]
pub(crate) struct PendingCall {
    pub position: CallPosition,
    pub id: Id,
    pub request: Request,
    pub frame: SpooledBytes,
    pub connection: Connection,
    /// When its turn came, if it has.
    pub started: Option<Instant>,
    pub cost: Option<Cost>,
    /// What to record if the run ends before it is served.
    pub unserved: Reply,
}

/// The front call stays here while it is in flight, so that however the run ends, it is recorded.
pub(crate) type Queue = VecDeque<PendingCall>;

/// What a frame that is not a breach turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admitted {
    Call,
    Reset,
}

/// Checks, counts and queues a frame. A breach is answered here, and ends the run.
pub(crate) async fn admit(
    queue: &mut Queue,
    rule_state: &mut RuleState,
    IncomingFrame { mut connection, frame }: IncomingFrame,
) -> Result<Admitted, End> {
    let Some(frame) = frame else {
        return Err(refuse(&mut connection, &Id::null(), BadFrame::TooLong.into()).await);
    };
    let (id, request) = wire::parse_request(&frame.load()?);
    let request = match request {
        Ok(request) => request,
        Err(bad) => return Err(refuse(&mut connection, &id, bad.into()).await),
    };
    let (position, allowed) = rule_state.admit(request.reset.as_ref());
    let (unserved, admitted) = match allowed {
        Ok(()) if request.reset.is_some() => (Reply::Unanswered, Ok(Admitted::Reset)),
        Ok(()) => (Reply::Unanswered, Ok(Admitted::Call)),
        Err(breach) => (Reply::from(&breach), Err(refuse(&mut connection, &id, breach).await)),
    };
    queue.push_back(PendingCall {
        position,
        id,
        request,
        frame,
        connection,
        started: None,
        cost: None,
        unserved,
    });
    admitted
}

async fn refuse(connection: &mut Connection, id: &Id, breach: Breach) -> End {
    if let Some(frame) = id.frame(&Reply::from(&breach)) {
        connection.send_final(frame).await;
    }
    End::Breach(breach)
}
