//! What a thread beside the control loop runs on.

use std::{io, mem::ManuallyDrop};

use tokio::runtime::{Builder, Runtime};

/// It is never dropped. If its thread fails to start, the drop would be inside the control loop's runtime, and panic.
pub fn side_runtime() -> io::Result<ManuallyDrop<Runtime>> {
    Builder::new_current_thread().enable_all().build().map(ManuallyDrop::new)
}
