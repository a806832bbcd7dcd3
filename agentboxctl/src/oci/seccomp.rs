//! Keeping vsock sockets, which neither wall sees, from a pod. io_uring and the system calls of other
//! architectures could make one too.

use serde_json::{Value, json};

/// Takes the `linux.seccomp` of a spec. By default a pod has none.
pub fn refuse_vsock(filter: &mut Value) {
    let Some(profile) = filter.as_object_mut() else {
        *filter = least_filter();
        return;
    };
    profile.remove("architectures");
    let rules = profile.get_mut("syscalls").and_then(Value::as_array_mut).into_iter().flatten();
    for rule in rules.filter(|rule| rule["action"] == "SCMP_ACT_ALLOW") {
        // containerd compares all 64 bits of the family, of which the kernel reads 32.
        let all_but_vsock = json!([{"index": 0, "op": "SCMP_CMP_NE", "value": libc::AF_VSOCK}]);
        if rule["names"] == json!(["socket"]) && rule["args"] == all_but_vsock {
            rule["args"][0]["op"] = "SCMP_CMP_LT".into();
        }
        if let Some(names) = rule["names"].as_array_mut() {
            names.retain(|name| name != "io_uring_setup");
        }
    }
}

fn least_filter() -> Value {
    let family = json!({"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": u32::MAX, "valueTwo": libc::AF_VSOCK});
    json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [
            {"names": ["socket"], "args": [family], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::EAFNOSUPPORT},
            {"names": ["io_uring_setup"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS},
        ],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerds_profile_loses_its_ways_to_vsock() {
        let profile = |names: Value, op: &str| {
            let socket = json!([{"index": 0, "value": 40, "op": op}]);
            json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [
                {"names": names, "action": "SCMP_ACT_ALLOW"},
                {"names": ["socket"], "action": "SCMP_ACT_ALLOW", "args": socket},
            ]})
        };
        let mut filter = profile(json!(["read", "io_uring_setup"]), "SCMP_CMP_NE");
        filter["architectures"] = json!(["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"]);
        refuse_vsock(&mut filter);
        assert_eq!(filter, profile(json!(["read"]), "SCMP_CMP_LT"));
    }
}
