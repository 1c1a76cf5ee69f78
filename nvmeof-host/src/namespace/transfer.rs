//! Reads and writes of any size, at any byte.

use std::ops::Range;

use nvme_proto::Lba;
use nvme_proto::nvm::NvmCommand;
use nvmeof_transport::Buffer;

use super::{Namespace, Route};
use crate::error::successful;
use crate::operation::Operation;
use crate::{Error, IoQueue};

impl Namespace {
    /// Reads `blocks` blocks.
    pub async fn read(&self, lba: Lba, blocks: u32) -> Result<Buffer, Error> {
        let length = (blocks as usize).saturating_mul(self.block_size());
        if length <= self.max_transfer() {
            return self.read_once(lba, length).await;
        }
        if u64::from(blocks) > self.blocks() {
            return Err(Error::InvalidRequest(format!("the namespace has no {blocks} blocks")));
        }
        self.read_into(lba, Buffer::zeroed(length)).await
    }

    /// Fills `buffer`, which is a whole number of blocks, and returns it. Nothing is copied if that is
    /// one command on a plain queue.
    pub async fn read_into(&self, lba: Lba, mut buffer: Buffer) -> Result<Buffer, Error> {
        if let Some(queue) = self.takes_whole(&buffer) {
            let read = NvmCommand::Read(self.transfer(lba, buffer.len())?);
            return Ok(successful(queue.execute(read.emit(), buffer).await?)?.data);
        }
        for (lba, part) in self.commands(lba, buffer.len())? {
            let data = self.read_once(lba, part.len()).await?;
            buffer[part].copy_from_slice(&data);
        }
        Ok(buffer)
    }

    /// Writes blocks, which may stay in a volatile cache until a [`flush`](Self::flush).
    pub async fn write(&self, lba: Lba, data: &[u8]) -> Result<(), Error> {
        self.write_blocks(lba, data, false).await
    }

    /// Writes blocks to stable storage (Force Unit Access).
    pub async fn write_fua(&self, lba: Lba, data: &[u8]) -> Result<(), Error> {
        self.write_blocks(lba, data, true).await
    }

    /// Does what [`write`](Self::write) does, and returns the buffer. Nothing is copied if that is one
    /// command on a plain queue. A [`Multipath`](crate::Multipath) needs a copy to send again.
    pub async fn write_from(&self, lba: Lba, data: Buffer) -> Result<Buffer, Error> {
        let Some(queue) = self.takes_whole(&data) else {
            return self.write(lba, &data).await.map(|()| data);
        };
        let write = NvmCommand::Write(self.transfer(lba, data.len())?);
        Ok(successful(queue.execute(write.emit(), data).await?)?.data)
    }

    /// Fills `buffer` from the byte at `offset`. Neither has to be aligned.
    pub async fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        for Piece { lba, skip, part } in self.pieces(offset, buffer.len())? {
            let length = (skip + part.len()).next_multiple_of(self.block_size());
            let data = self.read_once(lba, length).await?;
            buffer[part.clone()].copy_from_slice(&data[skip..][..part.len()]);
        }
        Ok(())
    }

    /// Writes `data` at the byte `offset`. Neither has to be aligned.
    ///
    /// A block that is written in part is read first, so that nobody else may write it meanwhile.
    pub async fn write_at(&self, offset: u64, mut data: &[u8]) -> Result<(), Error> {
        let block_size = self.block_size();
        let Some(Piece { mut lba, mut skip, .. }) = self.pieces(offset, data.len())?.next() else {
            return Ok(());
        };
        while !data.is_empty() {
            let is_whole = skip == 0 && data.len() >= block_size;
            let length = match is_whole {
                true => data.len() - data.len() % block_size,
                false => data.len().min(block_size - skip),
            };
            let part;
            (part, data) = data.split_at(length);
            if is_whole {
                self.write(lba, part).await?;
            } else {
                let mut block = self.read_once(lba, block_size).await?;
                block[skip..][..length].copy_from_slice(part);
                self.write_from(lba, block).await?;
            }
            (lba, skip) = (Lba(lba.0 + length.div_ceil(block_size) as u64), 0);
        }
        Ok(())
    }

    async fn read_once(&self, lba: Lba, length: usize) -> Result<Buffer, Error> {
        self.run(Operation::Receive(NvmCommand::Read(self.transfer(lba, length)?), length)).await
    }

    async fn write_blocks(&self, lba: Lba, data: &[u8], fua: bool) -> Result<(), Error> {
        for (lba, part) in self.commands(lba, data.len())? {
            let mut io = self.transfer(lba, part.len())?;
            io.fua = fua;
            self.send(NvmCommand::Write(io), &data[part]).await?;
        }
        Ok(())
    }

    /// The queue, if it can be given `buffer` as it is.
    fn takes_whole(&self, buffer: &Buffer) -> Option<&IoQueue> {
        match &self.route {
            Route::Queue(queue) if buffer.len() <= self.max_transfer() => Some(queue),
            _ => None,
        }
    }

    /// Divides whole blocks among commands: the first block of each, and its part of the data.
    fn commands(
        &self,
        lba: Lba,
        length: usize,
    ) -> Result<impl Iterator<Item = (Lba, Range<usize>)> + use<>, Error> {
        let (block_size, step) = (self.block_size(), self.max_transfer());
        if length == 0 || !length.is_multiple_of(block_size) {
            let reason = format!("{length} bytes are not one or more blocks of {block_size}");
            return Err(Error::InvalidRequest(reason));
        }
        lba.0.checked_add((length / block_size - 1) as u64).ok_or_else(beyond_any_disk)?;
        let command = move |start: usize| {
            (Lba(lba.0 + (start / block_size) as u64), start..length.min(start + step))
        };
        Ok((0..length).step_by(step).map(command))
    }

    /// Divides bytes among commands.
    fn pieces(
        &self,
        offset: u64,
        length: usize,
    ) -> Result<impl Iterator<Item = Piece> + use<>, Error> {
        let (block_size, step) = (self.block_size() as u64, self.max_transfer());
        offset.checked_add(length as u64).ok_or_else(beyond_any_disk)?;
        let mut done = 0;
        Ok(std::iter::from_fn(move || {
            let at = offset + done as u64;
            let (lba, skip) = (Lba(at / block_size), (at % block_size) as usize);
            let part = done..length.min(done + step - skip);
            done = part.end;
            (!part.is_empty()).then_some(Piece { lba, skip, part })
        }))
    }

    pub(super) fn block_size(&self) -> usize {
        self.info.block_size as usize
    }

    pub(super) fn max_transfer(&self) -> usize {
        self.info.max_blocks as usize * self.block_size()
    }
}

/// The bytes that one command covers.
struct Piece {
    lba: Lba,
    /// Where they start in the first block.
    skip: usize,
    /// Where they lie in the caller's data.
    part: Range<usize>,
}

fn beyond_any_disk() -> Error {
    Error::InvalidRequest("the range ends beyond any disk".to_owned())
}
