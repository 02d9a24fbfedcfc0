//! What a thread beside the control loop runs on.

use std::{io, mem::ManuallyDrop};

use tokio::runtime::{Builder, Runtime};

/// It is never dropped. After an error on the way to its thread, such as a port that is taken, the drop would be inside
/// the control loop's runtime, where tokio panics.
pub fn side_runtime() -> io::Result<ManuallyDrop<Runtime>> {
    Builder::new_current_thread().enable_all().build().map(ManuallyDrop::new)
}
