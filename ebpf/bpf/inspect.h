/* Connections that go to the sandbox's broker, which judges their requests. */
#pragma once

#include "names.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_SANDBOXES);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, __u64);
	__type(value, struct inspector);
} inspectors SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__type(key, struct sender_key);
	__type(value, struct diversion);
} diversions SEC(".maps");

/* A connection whose server name no hook checks could ask for an inspected one. */
static __always_inline bool needs_broker(const struct stamp *stamp, const struct sandbox *sandbox,
					 const struct endpoint *to)
{
	if (!(sandbox->flags & SANDBOX_INSPECTS) || is_loopback(&to->address))
		return false;
	if (find_grant(stamp->sandbox, GRANT_INSPECTED, to, NEW_FLOW) != DENIED)
		return true;
	return find_grant(stamp->sandbox, GRANT_INSPECTED_PORTS, to, NEW_FLOW) != DENIED &&
	       judge_unnamed(stamp, to, NEW_FLOW) != DENIED;
}

/* Where the broker listens for a connection to `to`. The port is 0 if it never has. */
static __always_inline struct endpoint broker_for(const struct stamp *stamp, const struct endpoint *to)
{
	const volatile struct inspector *inspector = bpf_map_lookup_elem(&inspectors, &stamp->sandbox);
	__u16 port4 = 0, port6 = 0;
	bool ipv4;

	if (inspector) {
		port4 = inspector->ports[0];
		port6 = inspector->ports[1];
	}
	ipv4 = is_ipv4(&to->address) || !port6;
	return (struct endpoint){ localhost(ipv4), ipv4 ? port4 : port6, IPPROTO_TCP };
}

/* Lets the daemon tell the broker where the connection from `source` was going. */
static __always_inline void publish_diversion(const struct stamp *stamp, const struct endpoint *source)
{
	struct sender_key key = { .sandbox = stamp->sandbox, .endpoint = *source };
	struct diversion diversion = { { bpf_ktime_get_boot_ns(), stamp->user }, stamp->asked, 0 };

	bpf_map_update_elem(&diversions, &key, &diversion, BPF_ANY);
}
