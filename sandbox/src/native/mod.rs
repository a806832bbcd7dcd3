//! The native back end: the host's own programs, in new namespaces but for the host's network.

mod caches;
mod launcher;
mod options;
mod rehide;
mod setup;
mod view;

use std::path::Path;

pub use launcher::{Launcher, check_namespaces};
pub use options::{Native, View};
pub use setup::can_close_socket_paths;

use crate::{
    caller::Caller,
    error::{Error, Result},
    mount_table::MountTable,
    placement::Placement,
    workload::Workload,
};

impl Native {
    /// Whether such a sandbox would see this path of the host, which is free of links.
    pub fn shows(&self, workload: &Workload, caller: &Caller, path: &Path) -> Result<bool> {
        let paths = [MountTable::read()?.aliases(path), vec![path.into()]].concat();
        let layout =
            view::lay_out(self, workload, &Placement::at(&workload.workspace), caller, None)
                .map_err(Error::invalid)?;
        Ok(layout.shows_any(&paths))
    }
}
