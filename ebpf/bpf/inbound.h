/* TCP connections that come in from the network. */
#pragma once

#include "judge.h"

#define INBOUND_EVENTS_PER_SECOND 4
#define INBOUND_EVENT_BURST 16

/*
 * Whose SYN has come from the network. With IP_FREEBIND a sandbox can call its
 * own listener in anyone's name, and the answer would go out to that address.
 */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, struct sender_key);
	__type(value, __u8);
} callers SEC(".maps");

static __always_inline struct endpoint call_to(const struct bpf_sock *sk, const struct endpoint *caller)
{
	return (struct endpoint){ caller->address, sk->src_port, IPPROTO_TCP };
}

/*
 * Outsiders set this rate. They must neither crowd the sandbox's own denials
 * out of the log nor make it seem incomplete, so the excess is not counted.
 */
static __always_inline void report_caller(const struct stamp *stamp, const struct endpoint *call)
{
	struct budget *budget = bpf_map_lookup_elem(&budgets, &stamp->sandbox);
	__u32 tick = now() * INBOUND_EVENTS_PER_SECOND;

	if (!budget)
		return;
	if (budget->inbound < tick)
		budget->inbound = tick;
	if (budget->inbound >= tick + INBOUND_EVENT_BURST)
		return;
	budget->inbound++;
	report(stamp, EVENT_INBOUND, call, true);
}

/* For a packet that a listener is about to get. */
static __always_inline bool admit_caller(const struct bpf_sock *sk, const struct stamp *stamp,
					 const struct endpoint *caller, bool is_syn)
{
	struct sender_key key = { .sandbox = stamp->sandbox, .endpoint = *caller };
	struct endpoint call = call_to(sk, caller);
	__u8 nothing = 0;

	if (stamp->flags & STAMP_RESOLVER)
		return false;
	if (find_grant(stamp->sandbox, GRANT_INBOUND, &call, NEW_FLOW) != DENIED)
		return !is_syn || !bpf_map_update_elem(&callers, &key, &nothing, BPF_ANY);
	if (is_syn)
		report_caller(stamp, &call);
	return false;
}

/* For a packet from a listener, or from a connection that one accepted. */
static __always_inline bool may_answer(const struct bpf_sock *sk, struct stamp *stamp,
				       const struct endpoint *caller)
{
	struct sender_key key = { .sandbox = stamp->sandbox, .endpoint = *caller };
	struct endpoint call = call_to(sk, caller);
	__u32 deadline = find_grant(stamp->sandbox, GRANT_INBOUND, &call, OPEN_FLOW);

	if (sk->state == BPF_TCP_LISTEN || sk->state == BPF_TCP_SYN_RECV)
		return deadline != DENIED && bpf_map_lookup_elem(&callers, &key);
	/* For what is still unsent when the sandbox ends. */
	stamp->peers[0].deadline = deadline;
	return deadline != DENIED;
}
