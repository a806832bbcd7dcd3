//! What the daemon and its clients both read of the host: its mounts and its addresses.

use std::{ffi::OsString, io, net::IpAddr, os::unix::ffi::OsStringExt, path::PathBuf};

use procfs_core::process::MountInfo;

/// A line of `/proc/PID/mountinfo`.
pub struct Mount {
    /// As `MAJOR:MINOR`.
    pub device: String,
    /// The folder or file of the device that is mounted.
    pub root: PathBuf,
    /// Where it is mounted.
    pub point: PathBuf,
    /// By the mount's own options, and not the file system's.
    pub is_writable: bool,
    /// Such as `tmpfs`.
    pub fs_type: String,
}

/// Parses each line of a `mountinfo` file.
pub fn mounts(table: &[u8]) -> impl Iterator<Item = io::Result<Mount>> {
    table.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).map(|line| {
        // procfs takes only UTF-8, and leaves the kernel's octal escapes in place. So other bytes
        // are escaped in the same way first, and the paths are unescaped afterwards.
        let mut text = String::with_capacity(line.len());
        for chunk in line.utf8_chunks() {
            text += chunk.valid();
            text.extend(chunk.invalid().iter().map(|byte| format!("\\{byte:03o}")));
        }
        let info = MountInfo::from_line(&text).map_err(io::Error::other)?;
        Ok(Mount {
            root: unescape(&info.root),
            point: unescape(&info.mount_point.to_string_lossy()),
            is_writable: info.mount_options.contains_key("rw"),
            device: info.majmin,
            fs_type: info.fs_type,
        })
    })
}

/// Every backslash in the table starts three octal digits.
fn unescape(text: &str) -> PathBuf {
    let mut pieces = text.split('\\');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3).unwrap_or(("", piece));
        bytes.extend(u8::from_str_radix(digits, 8));
        bytes.extend(rest.as_bytes());
    }
    OsString::from_vec(bytes).into()
}

impl Mount {
    /// Whether both show the same folder.
    pub fn has_same_source(&self, other: &Self) -> bool {
        (&self.device, &self.root) == (&other.device, &other.root)
    }
}

/// The addresses of the interfaces in the calling thread's network namespace.
pub fn addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    Ok(addresses.collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn any_bytes_of_a_path_survive_the_table() {
        let table = b"9 1 8:1 /a\\040b\\134040 /mnt/\xff\xc3\xa9\\012\r ro - tmpfs  rw\n";
        let mounts = Vec::from_iter(mounts(table).map(Result::unwrap));
        assert_eq!(mounts[0].root.as_os_str().as_bytes(), b"/a b\\040");
        assert_eq!(mounts[0].point.as_os_str().as_bytes(), b"/mnt/\xff\xc3\xa9\n\r");
        assert!(mounts.len() == 1 && !mounts[0].is_writable);
    }
}
