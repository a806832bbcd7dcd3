/*
 * Which sandbox a socket is of. It is stamped when it is made; one that is
 * older than the hooks, in a container that passed no gate, at its next use.
 */
#pragma once

#include "endpoint.h"

#define MAX_CGROUP_LEVELS 16

/* The outermost of a cgroup's ancestors that is a sandbox, or 0. */
#define OUTERMOST_SANDBOX(ancestor_at_level)                                 \
	({                                                                   \
		__u64 id = 0;                                                \
		for (int level = 1; level <= MAX_CGROUP_LEVELS; level++) {   \
			id = level < MAX_CGROUP_LEVELS ? ancestor_at_level : 0; \
			if (!id || bpf_map_lookup_elem(&sandboxes, &id))     \
				break;                                       \
		}                                                            \
		id;                                                          \
	})

/* Neither is static, so that the verifier checks each loop once. */
__noinline __u64 sandbox_of_caller(void)
{
	return OUTERMOST_SANDBOX(bpf_get_current_ancestor_cgroup_id(level));
}

__noinline __u64 sandbox_of_packet(struct __sk_buff *skb)
{
	return OUTERMOST_SANDBOX(bpf_skb_ancestor_cgroup_id(skb, level));
}

static __always_inline struct stamp *stamp_as(void *sk, __u64 sandbox, __u32 flags)
{
	struct stamp *stamp = NULL;

	if (sandbox)
		stamp = bpf_sk_storage_get(&stamps, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (stamp) {
		stamp->sandbox = sandbox;
		stamp->flags = flags;
	}
	return stamp;
}

static __always_inline struct stamp *stamp_of_call(struct bpf_sock_addr *ctx)
{
	return bpf_sk_storage_get(&stamps, ctx->sk, NULL, 0) ?:
		       stamp_as(ctx->sk, sandbox_of_caller(), STAMP_UNJUDGED);
}

static __always_inline struct stamp *stamp_of_packet(struct __sk_buff *skb, struct bpf_sock *sk)
{
	return bpf_sk_storage_get(&stamps, sk, NULL, 0) ?:
		       stamp_as(sk, sandbox_of_packet(skb), STAMP_UNJUDGED);
}
