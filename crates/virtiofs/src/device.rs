//! The vhost-user device: it takes FUSE requests from queues in the guest's memory, and puts replies back.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use vhost::vhost_user::{Listener, VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::{VhostUserBackend, VhostUserDaemon, VringRwLock, VringT};
use virtio_queue::{DescriptorChain, QueueT};
use vm_memory::{GuestAddressSpace, GuestMemoryAtomic, GuestMemoryMmap};
use vmm_sys_util::epoll::EventSet;

use crate::tree::Tree;
use crate::{PROGRAM_NAME, QUEUE_SIZE, fuse, operations};

const INDIRECT_DESCRIPTORS: u64 = 1 << 28;
const VERSION_1: u64 = 1 << 32;

type Memory = GuestMemoryAtomic<GuestMemoryMmap>;

struct Device {
    /// The daemon puts what QEMU shares into this same cell.
    memory: Memory,
    tree: Arc<Mutex<Tree>>,
}

/// Serves the first connection to `socket`, on threads of its own.
pub(crate) fn listen(socket: &Path, tree: Arc<Mutex<Tree>>) -> io::Result<()> {
    let mut listener = Listener::new(socket, true).map_err(io::Error::other)?;
    let memory = Memory::new(GuestMemoryMmap::new());
    let device = Arc::new(Device { memory: memory.clone(), tree });
    let mut daemon = VhostUserDaemon::new(PROGRAM_NAME.to_owned(), device, memory)
        .map_err(|error| io::Error::other(error.to_string()))?;
    // It is QEMU that reports a connection that fails or breaks.
    std::thread::Builder::new()
        .spawn(move || daemon.start(&mut listener).and_then(|()| daemon.wait()).is_ok())?;
    Ok(())
}

impl Device {
    /// Returns how many bytes it wrote to the guest.
    fn handle(&self, memory: &GuestMemoryMmap, chain: DescriptorChain<&GuestMemoryMmap>) -> io::Result<u32> {
        let mut reader = chain.clone().reader(memory).map_err(io::Error::other)?;
        // A copy, because the guest can change its memory while we look.
        let mut request = vec![0; reader.available_bytes().min(fuse::MAX_REQUEST_BYTES)];
        reader.read_exact(&mut request)?;
        let reply = operations::handle(&mut self.tree.lock(), &request);
        chain.writer(memory).map_err(io::Error::other)?.write_all(&reply)?;
        reply.len().try_into().map_err(io::Error::other)
    }
}

impl VhostUserBackend for Device {
    type Bitmap = ();
    type Vring = VringRwLock;

    /// One queue for requests, and one for those that need no reply.
    fn num_queues(&self) -> usize {
        2
    }

    fn max_queue_size(&self) -> usize {
        QUEUE_SIZE
    }

    fn features(&self) -> u64 {
        VERSION_1 | INDIRECT_DESCRIPTORS | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::MQ
    }

    fn set_event_idx(&self, _: bool) {}

    fn update_memory(&self, _: Memory) -> io::Result<()> {
        Ok(())
    }

    fn handle_event(&self, queue: u16, _: EventSet, queues: &[VringRwLock], _: usize) -> io::Result<()> {
        let queue = queues.get(usize::from(queue)).ok_or(io::ErrorKind::InvalidInput)?;
        let memory = self.memory.memory();
        let next = || queue.get_mut().get_queue_mut().pop_descriptor_chain(&*memory);
        while let Some(chain) = next() {
            let head = chain.head_index();
            // Malformed buffers go back with no reply, which harms only their sender.
            let written = self.handle(&memory, chain).unwrap_or(0);
            queue.add_used(head, written).map_err(io::Error::other)?;
            queue.signal_used_queue()?;
        }
        Ok(())
    }
}
