//! The calls that have been counted and not yet recorded, oldest first.

use std::collections::VecDeque;

use tokio::time::Instant;

use crate::connection::Connection;
use crate::frames::Frame;
use crate::listener::IncomingFrame;
use crate::rules::{CallPosition, RuleState};
use crate::wire::Id;
use crate::{BadFrame, Breach, Cost, End, ProcessRequest, Reply};

#[derive(Debug)]
pub(crate) struct PendingCall {
    pub position: CallPosition,
    pub id: Id,
    pub frame: Frame,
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
    IncomingFrame { mut connection, received: (id, frame) }: IncomingFrame,
) -> Result<Admitted, End> {
    let frame = match frame {
        Ok(frame) => frame,
        Err(bad) => return Err(refuse(&mut connection, &id, bad.into()).await),
    };
    let request = &frame.request;
    // It is read again when its turn comes, so that it waits within the budget.
    if !request.method.is_handle()
        && let Err(why) = ProcessRequest::parse(request.method, &frame.body()?)
    {
        return Err(refuse(&mut connection, &id, BadFrame::Process(why).into()).await);
    }
    let (position, allowed) = rule_state.admit(request.method, request.reset.as_ref());
    let (unserved, admitted) = match allowed {
        Ok(()) if request.reset.is_some() => (Reply::Unanswered, Ok(Admitted::Reset)),
        Ok(()) => (Reply::Unanswered, Ok(Admitted::Call)),
        Err(breach) => (Reply::from(&breach), Err(refuse(&mut connection, &id, breach).await)),
    };
    queue.push_back(PendingCall {
        position,
        id,
        frame,
        connection,
        started: None,
        cost: None,
        unserved,
    });
    admitted
}

async fn refuse(connection: &mut Connection, id: &Id, breach: Breach) -> End {
    if let Some(frame) = id.frame(&Reply::from(&breach), None) {
        connection.send_final(frame).await;
    }
    End::Breach(breach)
}
