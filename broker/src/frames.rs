//! Splits what an evaluator sends into frames, each with its attachments.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncRead;

use crate::lines::{Line, LineReader};
use crate::spool::{MemoryBudget, SpooledBytes};
use crate::wire::{self, Id, Request};
use crate::{Attachments, BadFrame, Body};

/// A call as it arrived.
#[derive(Debug)]
pub(crate) struct Frame {
    pub request: Request,
    line: SpooledBytes,
    attached: Option<SpooledBytes>,
}

/// A frame or what is wrong with it, and the id to answer it under.
pub(crate) type Received = (Id, Result<Frame, BadFrame>);

impl Frame {
    pub fn body(&self) -> io::Result<Body> {
        let attached = self.attached.as_ref().map(SpooledBytes::load).transpose()?;
        let lengths = self.request.attachments.clone().unwrap_or_default();
        Ok(Body {
            json: wire::extract_value(&self.line.load()?, self.request.value.clone()),
            attachments: Attachments::new(attached.unwrap_or_default(), lengths),
        })
    }

    /// Checks what its line alone does not show.
    fn checked(self) -> io::Result<Result<Self, BadFrame>> {
        if self.request.attachments.as_ref().is_none_or(Vec::is_empty) {
            return Ok(Ok(self));
        }
        let body = self.body()?;
        let checked = if body.may_be_packed() { body.check() } else { Ok(()) };
        Ok(checked.map(|()| self).map_err(BadFrame::from))
    }

    /// From now on it stays in memory, outside the budget.
    pub fn keep_in_memory(&mut self) -> io::Result<()> {
        [&mut self.line]
            .into_iter()
            .chain(&mut self.attached)
            .try_for_each(|it| it.keep_in_memory())
    }
}

#[derive(Debug)]
pub(crate) struct FrameReader {
    lines: LineReader,
    /// A frame whose attachments are still arriving.
    announced: Option<(Id, Frame)>,
}

impl FrameReader {
    pub fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self { lines: LineReader::new(budget), announced: None }
    }

    /// `None` if the stream ends first. Cancel-safe.
    pub async fn next(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Option<Received>> {
        loop {
            let piece = match self.lines.next(stream).await? {
                Line::Whole(piece) => piece,
                Line::TooLong => return Ok(Some((Id::null(), Err(BadFrame::TooLong)))),
                Line::Closed => return Ok(None),
            };
            if let Some((id, frame)) = self.announced.take() {
                return Ok(Some((id, Frame { attached: Some(piece), ..frame }.checked()?)));
            }
            let (id, request) = wire::parse_request(&piece.load()?);
            match request.map(|request| Frame { request, line: piece, attached: None }) {
                Ok(frame) if frame.request.attached_bytes() > 0 => {
                    self.lines.expect(frame.request.attached_bytes());
                    self.announced = Some((id, frame));
                }
                Ok(frame) => return Ok(Some((id, frame.checked()?))),
                Err(bad) => return Ok(Some((id, Err(bad)))),
            }
        }
    }
}
