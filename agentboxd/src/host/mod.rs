//! The machine as the daemon finds it: processes, cgroups, namespaces, files and systemd.

pub mod addresses;
pub mod apparmor;
pub mod bpffs;
pub mod capabilities;
pub mod cgroup;
pub mod fd_store;
pub mod files;
pub mod limits;
pub mod lock;
pub mod mntns;
pub mod mounts;
pub mod name_service;
pub mod netns;
pub mod network;
pub mod privileges;
pub mod process;
pub mod roots;
pub mod runtime;
pub mod slice;
pub mod sys;
pub mod systemd;
pub mod usage;
pub mod wait;
